package chunk_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/chunk"
)

func ExamplePack() {
	tensors := []chunk.Tensor{{Len: 300}, {Len: 10, Class: 1}, {Len: 1500, Row: 1}}
	for _, c := range chunk.Pack(tensors, 2, 1024) {
		fmt.Printf("class %d, second shard %v:", c.Class, c.Shard(1, 2))
		for _, f := range c.Placements {
			fmt.Printf(" tensor %d[%d:] at %v", f.Tensor, f.Start, f.Range)
		}
		fmt.Println()
	}
	// Output:
	// class 0, second shard {512 1024}: tensor 0[0:] at {0 300} tensor 2[0:] at {512 1024}
	// class 1, second shard {256 512}: tensor 1[0:] at {0 10}
	// class 0, second shard {512 1024}: tensor 2[512:] at {0 988}
}

func TestSearchPlacesEveryElementOnce(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 300 {
		ranks, limit := 1+random.IntN(5), 1+random.IntN(30_000)
		tensors := make([]chunk.Tensor, 1+random.IntN(20))
		for i := range tensors {
			row := 1 + random.IntN(400)
			tensors[i] = chunk.Tensor{Len: row * random.IntN(100), Row: row, Class: random.IntN(3)}
		}
		layout := chunk.Search(tensors, ranks, limit)

		grain := ranks * chunk.Align
		placed := make([]int, len(tensors))
		for _, c := range layout {
			require.Zero(t, c.Len%grain)
			require.LessOrEqual(t, c.Len, max(limit, grain))
			require.NotEmpty(t, c.Placements)
			end := 0
			for _, f := range c.Placements {
				tensor := tensors[f.Tensor]
				require.Equal(t, tensor.Class, c.Class)
				require.Equal(t, placed[f.Tensor], f.Start)
				require.True(t, f.Lo >= end && f.Hi <= c.Len && f.Lo%chunk.Align == 0 && f.Start%chunk.Align == 0, f)
				require.True(t, f.Len() == tensor.Len || tensor.Len > limit/grain*grain, "a tensor that fits was split")
				placed[f.Tensor], end = f.Start+f.Len(), f.Hi
			}
		}
		for i, tensor := range tensors {
			require.Equal(t, tensor.Len, placed[i])
		}
	}
}

func TestSearchFindsTheSizeWithNoPadding(t *testing.T) {
	tensors := make([]chunk.Tensor, 12)
	for i := range tensors {
		tensors[i].Len = 3072
	}
	assert.Equal(t, 5*8192+6144, chunk.Pack(tensors, 2, 8192).Len())
	assert.Equal(t, 12*3072, chunk.Search(tensors, 2, 8192).Len())
}

func TestLargeTensorIsCutBetweenRows(t *testing.T) {
	layout := chunk.Pack([]chunk.Tensor{{Len: 5}, {Len: 5000 * 1600, Row: 1600}}, 3, 1<<20)
	require.Greater(t, len(layout), 5)
	for _, c := range layout[1:] {
		assert.Zero(t, c.Placements[0].Start%1600)
	}
}
