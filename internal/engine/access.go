package engine

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// Access reaches a tensor's values, whichever ranks hold them. Dense and sparse tensors each have one, so that nothing
// above it asks which a tensor is. Slices of values have the selection's length.
type Access interface {
	// Cuts returns the rows of a selection at which its slabs end, in order.
	Cuts(s Selection) []int
	// Lease returns the weights, in memory that held keeps.
	Lease(ctx context.Context, s Selection, held *chunk.Pins) (device.Buffer, error)
	// Read copies one plane to the host.
	Read(ctx context.Context, s Selection, which chunk.PlaneName, dst []float32) error
	// WriteWeights replaces the weights, and the master too if that is the plane named. All ranks must call it together.
	WriteWeights(ctx context.Context, s Selection, which chunk.PlaneName, src []float32) error

	// AddGrad adds this rank's gradient, in a pass.
	AddGrad(ctx context.Context, s Selection, grad device.Buffer) error
	// LendGrad returns memory that held keeps, for such a gradient to be written in. It is void if held has failed.
	LendGrad(ctx context.Context, s Selection, held *chunk.Pins) (Loan, error)
	// WriteGrad replaces the sum over ranks with src times a factor. All ranks must call it together.
	WriteGrad(ctx context.Context, s Selection, src []float32, factor float64) error
}

// A Loan is memory for a gradient to be written in.
type Loan struct {
	Buffer device.Buffer
	// Reserved is the part of the tensor that takes no other gradient meanwhile.
	Reserved chunk.Range
	Commit   func() error
	// Release, unless it is nil, is called once the loan's pins have been released.
	Release func()
}

// LendScratch returns a loan of scratch memory, which is passed to add when it is committed.
func LendScratch(s Selection, held *chunk.Pins, add func(device.Buffer) error) Loan {
	buffer := held.Scratch(s.Span, device.Float32).Buffer
	return Loan{Buffer: buffer, Commit: func() error { return add(buffer) }}
}

// Scaled returns a copy of values times a factor.
func Scaled(values []float32, factor float64) []float32 {
	products := make([]float32, len(values))
	for i, v := range values {
		products[i] = float32(float64(v) * factor)
	}
	return products
}

// A Selection is some rows of a tensor.
type Selection struct {
	Tensor *Tensor
	Span   chunk.Range // the elements in the tensor, or in its picked rows
	Picks  []int       // rows of a sparse tensor; nil if they were not picked
}

// Slice returns the selection's rows from lo up to hi.
func (s Selection) Slice(lo, hi int) Selection {
	s.Span = chunk.Range{Lo: lo * s.Tensor.Row, Hi: hi * s.Tensor.Row}.Shift(s.Span.Lo)
	return s
}

// Row returns which row of a sparse tensor is the selection's ith.
func (s Selection) Row(i int) int {
	if i += s.Span.Lo / s.Tensor.Row; s.Picks != nil {
		return s.Picks[i]
	}
	return i
}

// Rows returns all the rows of a sparse tensor that are selected.
func (s Selection) Rows() []int {
	rows := make([]int, s.Span.Len()/s.Tensor.Row)
	for i := range rows {
		rows[i] = s.Row(i)
	}
	return rows
}

// A Part is the elements of a dense selection that lie in one chunk.
type Part struct {
	*chunk.Fragment
	Span   chunk.Range // in the chunk
	Within chunk.Range // in the selection
}

// Parts returns those of a dense selection, in order.
func (s Selection) Parts() (parts []Part) {
	if s.Tensor.parts != nil && s.Span.Len() == s.Tensor.Len {
		return s.Tensor.parts
	}
	fragments := s.Tensor.Fragments
	first, _ := slices.BinarySearchFunc(fragments, s.Span.Lo, func(f *chunk.Fragment, lo int) int { return f.Offset(f.Hi-1) - lo })
	for _, f := range fragments[first:] {
		part := s.PartIn(f)
		if part.Span.Len() == 0 {
			break
		}
		parts = append(parts, part)
	}
	return parts
}

// PartIn returns the selection's part in one of its tensor's fragments, which may be empty.
func (s Selection) PartIn(f *chunk.Fragment) Part {
	both := s.Span.Intersect(f.Shift(f.Start - f.Lo))
	return Part{f, both.Shift(f.Lo - f.Start), both.Shift(-s.Span.Lo)}
}

// Of returns the part's share of a buffer that matches its selection.
func (p Part) Of(b device.Buffer) device.Buffer { return b.Slice(p.Within.Lo, p.Within.Hi) }

// InShard returns the range of the chunk that this rank owns of the part, and its share of values that match the selection.
func (p Part) InShard(values []float32) (chunk.Range, []float32) {
	own := p.Span.Intersect(p.Chunk.Shard)
	if own.Len() == 0 {
		return own, nil
	}
	return own, values[p.Within.Lo+own.Lo-p.Span.Lo:][:own.Len()]
}
