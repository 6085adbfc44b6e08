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
// But the work for a tile is only that of its own ids.
func (t *Tape) Embedding(tiles []*Tensor, ids []int32) *Tensor {
	return t.lookUp("embedding", tiles, ids, device.Float32)
}

// TakeRows returns the given rows of x [n, width], which may repeat, in x's type. The rows' numbers are copied.
func (x *Tensor) TakeRows(rows []int32) *Tensor {
	return x.tape.lookUp("take rows", []*Tensor{x}, rows, x.dtype)
}

func (t *Tape) lookUp(name string, tiles []*Tensor, ids []int32, dtype device.DType) *Tensor {
	if !t.requireFloats(name, tiles...) {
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
	pairs, ends := pairByTile(ids, firsts)
	onDevice, width := t.Tensor(device.Ints(pairs), len(pairs)), tiles[0].shape[1]
	defer onDevice.Free()
	lookup := func(c Call, tile int) compute.Lookup {
		lo, hi := ends[tile], ends[tile+1]
		return compute.Lookup{Rows: c.In[0].Slice(lo, hi), Places: c.In[0].Slice(ends[len(tiles)]+lo, ends[len(tiles)]+hi), Width: width}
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

// pairByTile sorts ids, and returns the row of each within its tile, and then the place that each had. Those of a tile are
// from ends[tile] up to the next.
func pairByTile(ids []int32, firsts []int) (pairs []int32, ends []int) {
	keys := make([]int64, len(ids))
	for place, id := range ids {
		keys[place] = int64(id)<<32 | int64(place)
	}
	slices.Sort(keys)
	pairs, ends = make([]int32, 2*len(ids)), make([]int, len(firsts)+1)
	ends[len(firsts)] = len(ids)
	for tile, first := range slices.Backward(firsts) {
		ends[tile], _ = slices.BinarySearch(keys, int64(first)<<32)
		for i := ends[tile]; i < ends[tile+1]; i++ {
			pairs[i], pairs[len(ids)+i] = int32(keys[i]>>32)-int32(first), int32(keys[i])
		}
	}
	return pairs, ends
}
