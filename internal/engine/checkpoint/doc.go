// Package checkpoint writes and reads the folders that docs/checkpoint-format.md specifies: a manifest, and an Arrow IPC
// file for each rank that saved.
//
// A plane is one tensor of a parameter's shape: its weights, or one kind of optimizer state. A span is a run of a
// flattened plane's elements. A piece is a span that is stored as one record batch, and its extent is the bytes of the
// file that its checksum covers. The extents lie end to end, and the tail after them holds the file's index and Arrow's
// footer. Pieces are found through the index. Arrow's metadata is checksummed but never parsed, since its reader
// allocates whatever damaged input asks for.
//
// To save, one rank calls Begin; every rank calls Create, Write and Finish; and the first calls Commit, or Tidy if any
// failed. One job at a time may save to a folder, while any number read it.
package checkpoint
