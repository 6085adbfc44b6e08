// Package chunk decides where each tensor lies. It does no I/O and holds no values; all sizes and
// offsets count elements.
//
// A chunk is a flat run of elements: the unit in which tensors are gathered, reduced and offloaded.
// Tensors are packed into chunks in order of use, and a chunk holds tensors of one class only.
// A fragment is the part of a tensor that lies in one chunk; only a tensor larger than a chunk has several.
// A shard is the part of a chunk that one rank owns; a chunk's shards are equal.
//
// Every fragment and every shard starts a multiple of [Align] elements from the start of its tensor. That is
// what makes a gradient's norm independent of the layout.
package chunk
