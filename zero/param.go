package zero

import (
	"cmp"
	"fmt"
	"hash/crc32"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A Param is one of an engine's parameters, or some rows of one.
type Param struct {
	engine *Engine
	access engine.Access
	sel    engine.Selection
	shape  []int
	err    error
}

// Err returns an error if p was asked for by a name, or by rows, that do not exist.
func (p *Param) Err() error { return p.err }

// Name returns the name in the parameter's Spec.
func (p *Param) Name() string { return p.sel.Tensor.Name }

// Shape returns the sizes of p's dimensions.
func (p *Param) Shape() []int { return slices.Clone(p.shape) }

// Len returns the number of elements.
func (p *Param) Len() int { return p.sel.Span.Len() }

// DType returns the type of the weights that the model sees.
func (p *Param) DType() device.DType { return p.sel.Tensor.Seen }

// Encoding returns the type in which the weights are kept and leased: see [Spec.KeptAs].
func (p *Param) Encoding() device.DType { return p.sel.Tensor.Precision }

// Frozen reports whether the parameter takes no gradient.
func (p *Param) Frozen() bool { return p.sel.Tensor.Frozen }

// Version counts the steps and calls of WriteMaster and WriteWeights that have changed the parameter. An autograd compares it to notice
// weights that have changed between forward and backward.
func (p *Param) Version() int { return int(p.sel.Tensor.Version.Load()) }

// Rows returns p's rows from lo up to hi, on which everything works as on a whole parameter. So a tensor need not fit
// in memory at once. Rows that do not exist give an error when they are used.
func (p *Param) Rows(lo, hi int) *Param {
	if len(p.shape) == 0 || lo < 0 || lo > hi || hi > p.shape[0] {
		return p.invalid("%q has no rows %d to %d: its shape is %v", p.Name(), lo, hi, p.shape)
	}
	return p.narrow(p.sel.Slice(lo, hi), hi-lo)
}

// Pick returns the given rows of a [Sparse] parameter, in that order, on which everything works as on a whole one. They
// may repeat, and may be any rank's; this rank's own never travel. A lease of them is a copy. Gradients for one row are
// summed in the order of the Adds, and then of the ranks. Rows that do not exist give an error when they are used.
func (p *Param) Pick(rows []int) *Param {
	if p.err != nil || p.sel.Tensor.Kind != chunk.Sparse {
		return p.invalid("%q is not sparse, so its rows cannot be picked: set its Spec's Kind", p.Name())
	}
	picks := make([]int, len(rows))
	for i, row := range rows {
		if row < 0 || row >= p.shape[0] {
			return p.invalid("%q has no row %d: its shape is %v", p.Name(), row, p.shape)
		}
		picks[i] = p.sel.Row(row)
	}
	return p.narrow(engine.Selection{Tensor: p.sel.Tensor, Picks: picks}.Slice(0, len(rows)), len(rows))
}

func (p *Param) narrow(sel engine.Selection, rows int) *Param {
	return &Param{engine: p.engine, access: p.access, sel: sel, shape: append([]int{rows}, p.shape[1:]...)}
}

// invalid returns a Param of no rows, whose every use gives an error: p's own, if it has one.
func (p *Param) invalid(format string, args ...any) *Param {
	return &Param{engine: p.engine, sel: engine.Selection{Tensor: p.sel.Tensor}, err: cmp.Or(p.err, fmt.Errorf(format, args...))}
}

// Owned returns the rows of a [Sparse] parameter that this rank keeps, from lo up to hi. Ranks own runs of rows in rank
// order, and the first ranks own one more if the rows do not divide evenly. They are counted in the whole parameter, even
// if p is some rows of it. In any other kind, no rank owns a row.
func (p *Param) Owned() (lo, hi int) {
	if p.sel.Tensor.Kind != chunk.Sparse {
		return 0, 0
	}
	owned := p.sel.Tensor.Owned(p.engine.shards.Rank)
	return owned.Lo, owned.Hi
}

// Slabs cuts p between rows, where its chunks end; a row that straddles chunks is a slab by itself. Any budget that New
// accepts has room to lease a slab, and one within a chunk is leased without a copy. A sparse parameter is cut
// into runs of at most a chunk's size. The cuts depend on the chunk size, so a result that is summed slab by slab may
// depend on it too.
func (p *Param) Slabs() (slabs []*Param) {
	if p.Len() == 0 || len(p.shape) == 0 {
		return []*Param{p}
	}
	first := 0
	for _, cut := range p.access.Cuts(p.sel) {
		if cut > first {
			slabs, first = append(slabs, p.Rows(first, cut)), cut
		}
	}
	return slabs
}

// match returns an error unless p is valid and has n elements.
func (p *Param) match(what string, n int) error {
	if p.err == nil && n != p.Len() {
		return fmt.Errorf("%s has %d elements, but %q has %d (shape %v)", what, n, p.Name(), p.Len(), p.shape)
	}
	return p.err
}

// matchFloats is match for values, which must be of a floating type.
func (p *Param) matchFloats(what string, values device.Buffer) error {
	if err := p.match(what, values.Len()); err != nil || values.Len() == 0 || values.DType().IsFloat() {
		return err
	}
	return fmt.Errorf("%s of %q is %v, but must be float32, bfloat16 or float16", what, p.Name(), values.DType())
}

// trainable returns an error unless p is valid and takes a gradient.
func (p *Param) trainable() error {
	if p.err == nil && p.Frozen() {
		return fmt.Errorf("%q is frozen, and has no gradient", p.Name())
	}
	return p.err
}

// describe returns the terms of a collective call on p with the given values.
func (p *Param) describe(values ...[]float32) string {
	terms := fmt.Sprintf("elements %d to %d of %q", p.sel.Span.Lo, p.sel.Span.Hi, p.Name())
	if p.sel.Picks != nil {
		var rows wire.Writer
		rows.Int(p.sel.Rows()...)
		terms += fmt.Sprintf(" in picked rows of checksum %08x", crc32.ChecksumIEEE(rows))
	}
	if len(values) > 0 {
		var sum uint32
		for _, list := range values {
			data, _ := device.Floats(list).HostBytes()
			sum = crc32.Update(sum, crc32.IEEETable, data)
		}
		terms += fmt.Sprintf(" with values of checksum %08x", sum)
	}
	return terms
}
