package engine

import (
	"sync/atomic"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// A Tensor is a parameter as the engine keeps it.
type Tensor struct {
	// These do not change once it is laid out.
	chunk.Class
	Index     int
	Name      string
	Shape     []int
	Len, Row  int // elements in all, and in a row
	Group     string
	StateName []string     // of each value that its rule keeps for a weight
	Seen      device.DType // the type in which the model computes with it, which may be wider than its Precision
	Storage   device.Buffer
	Source    *chunk.Source
	Table                       // of a sparse tensor
	Fragments []*chunk.Fragment // of a sparse tensor, this rank's alone
	parts     []Part            // of all of a dense tensor, which is what nearly every call selects

	Updates  int  // so far; a step in which it had no gradient is not one
	HasState bool // its optimizer state has values
	Edited   bool // WriteWeights has changed weights that no update has seen since
	Version  atomic.Int64
	Checksum *uint32 // of its Source, once a save or a load has needed it
}

// AsInSource reports whether the tensor's weights are still those that its Source gave.
func (t *Tensor) AsInSource() bool { return t.Source != nil && t.Version.Load() == 0 }

// DType returns the type of the tensor's weights, its master or its gradient.
func (t *Tensor) DType(which chunk.PlaneName) device.DType {
	if which == chunk.WeightsPlane || t.Frozen {
		return t.Precision
	}
	return device.Float32
}

// MasterMayLag reports whether some of the tensor's 16-bit weights may not be their master's rounding.
func (t *Tensor) MasterMayLag() bool {
	return (t.Edited || t.External) && !t.Frozen && t.Precision != device.Float32
}

// A Table says how a sparse tensor's rows are divided: among ranks by their number alone, and each rank's among chunks
// that no other rank has any part of.
type Table struct {
	rows, ranks int
	PerChunk    int // the most rows in a chunk or a slab; the same on all ranks
}

// Owned returns the rows of a rank.
func (t Table) Owned(rank int) chunk.Range {
	first := func(rank int) int { return rank*(t.rows/t.ranks) + min(rank, t.rows%t.ranks) }
	return chunk.Range{Lo: first(rank), Hi: first(rank + 1)}
}

// Owner returns the rank of a row.
func (t Table) Owner(row int) int {
	share, longer := t.rows/t.ranks, t.rows%t.ranks
	if row < longer*(share+1) {
		return row / (share + 1)
	}
	return (row - longer) / share
}

// A TensorSet has a bit for each of an engine's tensors, by index, up to the last that was added.
type TensorSet []byte

// Has reports whether a tensor is in the set.
func (s TensorSet) Has(i int) bool { return i/8 < len(s) && s[i/8]>>(i%8)&1 != 0 }

// Add puts a tensor in the set.
func (s *TensorSet) Add(i int) {
	s.grow(i/8 + 1)
	(*s)[i/8] |= 1 << (i % 8)
}

// Remove takes a tensor out of the set.
func (s TensorSet) Remove(i int) {
	if s.Has(i) {
		s[i/8] &^= 1 << (i % 8)
	}
}

// Merge adds the tensors of another set.
func (s *TensorSet) Merge(other TensorSet) {
	s.grow(len(other))
	for i, bits := range other {
		(*s)[i] |= bits
	}
}

func (s *TensorSet) grow(bytes int) { *s = append(*s, make([]byte, max(0, bytes-len(*s)))...) }
