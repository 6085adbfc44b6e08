package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// Embedding returns, as float32 [len(ids), width], the rows that ids name in a table. The table is given as tiles
// [rows, width] that follow each other. The ids are copied.
//
// Only one tile, or one tile's gradient, is in use at a time. Every tile is read, first to last, and gets a gradient,
// last to first, whether or not an id falls in it: so all ranks and all steps ask the same of a weight's keeper.
func (t *Tape) Embedding(tiles []*Tensor, ids []int32) *Tensor {
	return t.lookUp("embedding", tiles, ids, device.Float32)
}

// TakeRows returns the given rows of x [n, width], which may repeat, in x's type. The rows' numbers are copied.
func (x *Tensor) TakeRows(rows []int32) *Tensor {
	return x.tape.lookUp("take rows", []*Tensor{x}, rows, x.dtype)
}

func (t *Tape) lookUp(name string, tiles []*Tensor, ids []int32, dtype device.DType) *Tensor {
	if !t.readyFloats(name, tiles...) {
		return t.failed()
	}
	if len(tiles) == 0 {
		return t.failf(name, "the table has no tiles")
	}
	firsts, rows := make([]int, len(tiles)), 0
	for i, tile := range tiles {
		switch {
		case len(tile.shape) != 2:
			return t.failf(name, "shape %v is not [rows width]", tile.shape)
		case tile.shape[1] != tiles[0].shape[1]:
			return t.failf(name, "tiles %v and %v differ in width", tiles[0].shape, tile.shape)
		}
		firsts[i], rows = rows, rows+tile.shape[0]
	}
	for i, id := range ids {
		if id < 0 || int(id) >= rows {
			return t.failf(name, "position %d asks for row %d, but there are %d rows", i, id, rows)
		}
	}
	onDevice, width := t.Tensor(device.Ints(ids), len(ids)), tiles[0].shape[1]
	defer onDevice.Free()
	lookup := func(c Call, tile int) compute.Lookup {
		return compute.Lookup{IDs: c.In[0], First: firsts[tile], Width: width}
	}
	op := Op{
		Name: name, Inputs: append([]*Tensor{onDevice}, tiles...), Tiles: len(tiles), Shape: []int{len(ids), width}, DType: dtype,
		Forward: launch(func(c Call) compute.GatherRows {
			return compute.GatherRows{Dst: c.Out, Tile: c.In[1+c.Tile], Lookup: lookup(c, c.Tile)}
		}),
	}
	for i := range slices.Backward(tiles) {
		op.Rules = append(op.Rules, Rule{For: []int{1 + i}, Reads: []int{0}, Run: launch(func(c Call) compute.ScatterRows {
			return compute.ScatterRows{Tile: c.DIn[1+i], Src: c.DOut, Lookup: lookup(c, i)}
		})})
	}
	return t.Apply(op)
}
