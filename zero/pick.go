package zero

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
)

// Owned returns the rows of a [Sparse] parameter that this rank keeps, from lo up to hi. Ranks own runs of rows in rank
// order, and the first ranks own one more if the rows do not divide evenly. They are counted in the whole parameter, even
// if p is some rows of it. In any other kind, no rank owns a row.
func (p *Param) Owned() (lo, hi int) {
	if p.tensor.Kind != Sparse {
		return 0, 0
	}
	owned := p.tensor.owned(p.engine.group.Rank())
	return owned.Lo, owned.Hi
}

// Pick returns the given rows of a [Sparse] parameter, in that order, on which everything works as on a whole one. They
// may repeat, and may be any rank's; this rank's own never travel. A lease of them is a copy. Gradients for one row are
// summed in the order of the Adds, and then of the ranks. Rows that do not exist give an error when they are used.
func (p *Param) Pick(rows []int) *Param {
	picked := &Param{engine: p.engine, tensor: p.tensor, err: p.err}
	if p.err != nil {
		return picked
	}
	if p.tensor.Kind != Sparse {
		picked.err = fmt.Errorf("%q is not sparse, so its rows cannot be picked: set its Spec's Kind", p.Name())
		return picked
	}
	if i := slices.IndexFunc(rows, func(row int) bool { return row < 0 || row >= p.shape[0] }); i >= 0 {
		picked.err = fmt.Errorf("%q has no row %d: its shape is %v", p.Name(), rows[i], p.shape)
		return picked
	}
	picked.picks = make([]int, len(rows))
	for i, row := range rows {
		picked.picks[i] = p.row(row)
	}
	picked.span = chunk.Range{Hi: len(rows) * p.tensor.row}
	picked.shape = append([]int{len(rows)}, p.shape[1:]...)
	return picked
}

// row returns which row of a sparse tensor is p's ith.
func (p *Param) row(i int) int {
	if i += p.span.Lo / p.tensor.row; p.picks != nil {
		return p.picks[i]
	}
	return i
}

// rows returns all the rows of a sparse tensor that p stands for.
func (p *Param) rows() []int {
	rows := make([]int, p.shape[0])
	for i := range rows {
		rows[i] = p.row(i)
	}
	return rows
}

// eachSlab calls body on each slab of a sparse parameter, with its share of values.
func (p *Param) eachSlab(values []float32, body func(slab *Param, values []float32) error) error {
	for _, slab := range p.Slabs() {
		if err := body(slab, values[:slab.Len()]); err != nil {
			return err
		}
		values = values[slab.Len():]
	}
	return nil
}
