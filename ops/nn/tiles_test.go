package nn_test

import (
	"context"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const tableRows, tableWidth = 2500, 3

// table has i at element i.
var table = nn.Layer{
	Specs: func(uint64) []zero.Spec {
		return []zero.Spec{{Name: "table", Shape: []int{tableRows, tableWidth}, Init: func(dst []float32, offset int) error {
			for i := range dst {
				dst[i] = float32(offset + i)
			}
			return nil
		}}}
	},
	Forward: func(_ *nn.Model, x *ops.Tensor) *ops.Tensor { return x },
}

func TestATableTiledTwiceGetsBothGradientsOnAnyLayout(t *testing.T) {
	ids := [][]int32{{2499, 1024, 2499}, {0, 1023, 1024}} // by rank
	for _, chunkBytes := range []int64{0, 4096, 16384} {
		require.NoError(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
			engine, err := zero.New(ctx, group, table.Specs(0), zero.Config{Rule: optim.NewSGD(1), ChunkBytes: chunkBytes})
			if err != nil {
				return err
			}
			defer engine.Abort()
			model, err := nn.Bind(engine, table)
			if err != nil {
				return err
			}
			tape := ops.NewTape(ctx, ops.Options{})
			defer tape.Close()
			tiles, own := model.Tiles(tape, "table"), ids[group.Rank()]
			assert.Len(t, tiles, 3)
			assert.Equal(t, []int{452, tableWidth}, tiles[2].Shape())
			loss := tape.Embedding(tiles, own).Mul(tape.Embedding(model.Tiles(tape, "table"), own)).Sum()
			if _, err := model.Backward(loss, nn.BackwardOptions{}); err != nil {
				return err
			}
			want, got := make([]float32, tableRows*tableWidth), make([]float32, tableRows*tableWidth)
			for _, id := range append(ids[0], ids[1]...) {
				for i := id * tableWidth; i < (id+1)*tableWidth; i++ {
					want[i] += float32(i) // twice that, averaged over two ranks
				}
			}
			assert.NoError(t, engine.Param("table").ReadGrad(ctx, got))
			assert.Equal(t, want, got)
			return engine.Close(ctx)
		}))
	}
}

func TestTilesOfAnUnknownParameterFailTheTape(t *testing.T) {
	model, _ := build(t, table, zero.Config{})
	tape := ops.NewTape(t.Context(), ops.Options{})
	defer tape.Close()
	assert.Len(t, model.Tiles(tape, "tabel"), 1)
	assert.ErrorContains(t, tape.Err(), "tabel")
}
