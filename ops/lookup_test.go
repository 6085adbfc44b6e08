package ops_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

// rowsAndSums returns the rows of table that ids name, and the table's gradient when theirs is grad.
func rowsAndSums(table, grad []float32, ids []int32, width int) (rows, sums []float32) {
	sums = make([]float32, len(table))
	for i, id := range ids {
		rows = append(rows, table[int(id)*width:][:width]...)
		for j := range width {
			sums[int(id)*width+j] += grad[i*width+j]
		}
	}
	return rows, sums
}

func TestEmbeddingUsesEveryTileInTurn(t *testing.T) {
	const width = 1000 // so that a tile is cut among threads
	edges, ids := []int{0, 150, 160, 163}, []int32{162, 0, 149, 70, 162, 160, 70, 162}
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, dtype := range floatTypes {
			m, k := &meter{on: on}, newKeeper(t, on)
			table := floats(t, noise(0, 163, width).on(newTape(t, ops.Options{})).Cast(dtype))
			tape, grad := newTape(t, m.options()), noise(1, len(ids), width)
			var tiles tensors
			for i, lo := range edges[:3] {
				hi := edges[i+1]
				tiles = append(tiles, tape.Weight(k.weight(fmt.Sprint(i), dtype, array{[]int{hi - lo, width}, table[lo*width : hi*width]})))
			}
			rows, sums := rowsAndSums(table, grad.Values, ids, width)

			y := tape.Embedding(tiles, ids)
			assert.Equal(t, "float32[8 1000]", y.String())
			assert.Equal(t, rows, floats(t, y))
			backward(t, y, ops.BackwardOptions{Sinks: k.sinks, Grad: grad.on(tape)})
			assert.Equal(t, []string{"0", "1", "2"}, k.leases)
			assert.Equal(t, []string{"2", "1", "0"}, k.arrivals)
			assert.Equal(t, sums, append(append(k.grads["0"], k.grads["1"]...), k.grads["2"]...))
			assert.Equal(t, 1, k.mostHeld)
			assert.Equal(t, 4*(2*len(ids)+2*len(rows)+150*width), m.peak, "one tile's gradient at a time")
		}
	})
}

func TestTakeRowsKeepsTheTypeAndRoundsItsGradientOnce(t *testing.T) {
	ids := []int32{3, 1, 3, 3}
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, dtype := range floatTypes {
			tape := newTape(t, ops.Options{Device: on})
			x, grad := noise(0, 5, 3).on(tape).Cast(dtype).Watch(), noise(1, 4, 3).on(tape).Cast(dtype)
			rows, sums := rowsAndSums(floats(t, x), floats(t, grad), ids, 3)
			y := x.TakeRows(ids)
			assert.Equal(t, dtype, y.DType())
			assert.Equal(t, rows, floats(t, y))
			got := backward(t, y, ops.BackwardOptions{Inputs: tensors{x}, Grad: grad})[0]
			assert.Equal(t, floats(t, vector(sums...).on(tape).Cast(dtype)), floats(t, got))

			none := x.TakeRows(nil)
			assert.Equal(t, []int{0, 3}, none.Shape())
			assert.Equal(t, make([]float32, 15), floats(t, backward(t, none.Sum(), inputs(x))[0]))
		}
	})
}

func TestLookupsAndDropoutRefuseBadArguments(t *testing.T) {
	for want, call := range map[string]func(x *ops.Tensor) *ops.Tensor{
		"embedding: position 1 asks for row 4, but there are 4 rows":         func(x *ops.Tensor) *ops.Tensor { return x.Tape().Embedding(tensors{x, x}, []int32{3, 4}) },
		"take rows: position 0 asks for row -1, but there are 2 rows":        func(x *ops.Tensor) *ops.Tensor { return x.TakeRows([]int32{-1}) },
		"embedding: the table has no tiles":                                  func(x *ops.Tensor) *ops.Tensor { return x.Tape().Embedding(nil, nil) },
		"embedding: a tensor is nil":                                         func(x *ops.Tensor) *ops.Tensor { return x.Tape().Embedding(tensors{x, nil}, nil) },
		"embedding: tiles [2 3] and [3 2] differ in width":                   func(x *ops.Tensor) *ops.Tensor { return x.Tape().Embedding(tensors{x, x.Reshape(3, 2)}, nil) },
		"take rows: shape [6] is not [rows width]":                           func(x *ops.Tensor) *ops.Tensor { return x.Reshape(6).TakeRows(nil) },
		"dropout: the probability is 1.5, and must be from 0 to 1":           func(x *ops.Tensor) *ops.Tensor { return x.Dropout(1.5, 0) },
		"dropout: the probability is NaN, and must be from 0 to 1":           func(x *ops.Tensor) *ops.Tensor { return x.Dropout(nan, 0) },
		"linear: input [2 3] and weight [2 3] are not [... in] and [in out]": func(x *ops.Tensor) *ops.Tensor { return x.LinearT(x, nil) },
	} {
		require.EqualError(t, call(noise(0, 2, 3).on(newTape(t, ops.Options{}))).Tape().Err(), want)
	}
}
