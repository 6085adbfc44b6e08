// Package chunk packs tensors into chunks, and holds one rank's part of each. Package zero is built on it, and most
// programs need only that. All sizes and offsets count elements, unless they are said to be bytes.
//
// A chunk is a flat run of elements: the unit in which tensors are gathered, reduced, updated and offloaded. Tensors
// are packed in order of use, and a chunk holds tensors of one [Class] only. A fragment is the part of a tensor that
// lies in one chunk; only a tensor larger than a chunk has several. A shard is the part of a chunk that one rank owns.
//
// Every fragment and every shard starts a multiple of [Align] elements from the start of its tensor. That is
// what makes a gradient's norm independent of the layout.
//
// A [Chunk] has a [Plane] for each kind of value: weights, master weights, optimizer state and gradient. Each is a
// page of an offload pool, which owns the memory and may move it to disk unless [Pins] hold it.
//
// A Chunk also has its own norm state, a [clip.Ledger]. Every write to the gradient goes through the chunk and replaces
// an entry of the ledger, and [Chunk.ResetGradient] resets it at each step.
//
// Nothing here is safe for concurrent use.
package chunk
