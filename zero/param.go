package zero

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// A Param is one of an engine's parameters, or some rows of one.
type Param struct {
	engine *Engine
	tensor *tensor
	span   chunk.Range // in the tensor, or in its picked rows
	picks  []int       // see Pick; nil if they were not picked
	shape  []int
	parts  []part // none in a sparse parameter, whose elements are reached by rows
	err    error
}

// Err returns an error if p was asked for by a name, or by rows, that do not exist.
func (p *Param) Err() error { return p.err }

// Name returns the name in the parameter's Spec.
func (p *Param) Name() string { return p.tensor.Name }

// Shape returns the sizes of p's dimensions.
func (p *Param) Shape() []int { return slices.Clone(p.shape) }

// Len returns the number of elements.
func (p *Param) Len() int { return p.span.Len() }

// DType returns the type of the weights that the model sees.
func (p *Param) DType() device.DType { return p.tensor.Precision }

// Frozen reports whether the parameter takes no gradient.
func (p *Param) Frozen() bool { return p.tensor.Frozen }

// Version counts the steps and calls of WriteMaster and WriteWeights that have changed the parameter. An autograd compares it to notice
// weights that have changed between forward and backward.
func (p *Param) Version() int { return int(p.tensor.version.Load()) }

// Rows returns p's rows from lo up to hi, on which everything works as on a whole parameter. So a tensor need not fit
// in memory at once. Rows that do not exist give an error when they are used.
func (p *Param) Rows(lo, hi int) *Param {
	rows := &Param{engine: p.engine, tensor: p.tensor, err: p.err}
	if len(p.shape) > 0 && 0 <= lo && lo <= hi && hi <= p.shape[0] {
		rows.picks = p.picks
		rows.span = chunk.Range{Lo: lo * p.tensor.row, Hi: hi * p.tensor.row}.Shift(p.span.Lo)
		rows.shape = append([]int{hi - lo}, p.shape[1:]...)
		rows.findParts()
	} else if p.err == nil {
		rows.err = fmt.Errorf("%q has no rows %d to %d: its shape is %v", p.Name(), lo, hi, p.shape)
	}
	return rows
}

// Slabs cuts p between rows, where its chunks end; a row that straddles chunks is a slab by itself. Any budget that New
// accepts has room to lease a slab, and one within a chunk is leased without a copy. A sparse parameter is cut
// into runs of at most a chunk's size. The cuts depend on the chunk size, so a result that is summed slab by slab may
// depend on it too.
func (p *Param) Slabs() []*Param {
	var slabs []*Param
	if step := p.tensor.perChunk; p.tensor.Kind == Sparse && p.Len() > 0 {
		for lo := 0; lo < p.shape[0]; lo += step {
			slabs = append(slabs, p.Rows(lo, min(lo+step, p.shape[0])))
		}
		return slabs
	}
	parts := p.parts
	if len(parts) <= 1 {
		return []*Param{p}
	}
	first, row := 0, p.tensor.row
	for _, part := range parts {
		for _, cut := range [...]int{part.within.Hi / row, (part.within.Hi + row - 1) / row} {
			if cut > first {
				slabs, first = append(slabs, p.Rows(first, cut)), cut
			}
		}
	}
	return slabs
}

// A part is the elements of a Param that lie in one chunk.
type part struct {
	*fragment
	span   chunk.Range // in the chunk
	within chunk.Range // in the Param
}

func (p *Param) findParts() {
	if p.tensor.Kind == Sparse {
		return
	}
	fragments := p.tensor.fragments
	first, _ := slices.BinarySearchFunc(fragments, p.span.Lo, func(f *fragment, lo int) int { return f.offset(f.Hi-1) - lo })
	for _, f := range fragments[first:] {
		in := p.partIn(f)
		if in.span.Len() == 0 {
			break
		}
		p.parts = append(p.parts, in)
	}
}

// partIn returns p's part in one of its tensor's fragments, which may be empty.
func (p *Param) partIn(f *fragment) part {
	both := p.span.Intersect(f.Shift(f.Start - f.Lo))
	return part{f, both.Shift(f.Lo - f.Start), both.Shift(-p.span.Lo)}
}

// of returns the part's share of a buffer that matches its Param.
func (p part) of(b device.Buffer) device.Buffer { return b.Slice(p.within.Lo, p.within.Hi) }

// own returns the range of the chunk that this rank owns of the part, and its share of values that match the Param.
func (p part) own(values []float32) (chunk.Range, []float32) {
	own := p.span.Intersect(p.store.shard)
	if own.Len() == 0 {
		return own, nil
	}
	return own, values[p.within.Lo+own.Lo-p.span.Lo:][:own.Len()]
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
