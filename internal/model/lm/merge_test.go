package lm

import (
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
)

// mergedFirstMLP returns the first MLP weight of a net whose every value, in each tensor, comes from its offset.
func mergedFirstMLP(t *testing.T, config string, value func(offset int) float32) safetensors.Tensor {
	t.Helper()
	parsed, err := ParseConfig([]byte(config))
	require.NoError(t, err)
	net, err := New(parsed, Options{LoRA: &LoRA{Rank: 3, Alpha: 6}})
	require.NoError(t, err)
	specs := net.Specs(0)
	for i := range specs {
		specs[i].Init = func(dst []float32, offset int) error {
			for j := range dst {
				dst[j] = value(offset + j)
			}
			return nil
		}
	}
	for _, tensor := range net.Merged(specs) {
		if strings.Contains(tensor.Name, ".mlp.") {
			return tensor
		}
	}
	panic("no MLP")
}

func TestMergedRowsMayBeReadInAnyOrder(t *testing.T) {
	const in, out = 8, 12
	value := func(offset int) float32 { return float32(offset%7 - 3) }
	for config, transposed := range map[string]bool{
		`{"model_type": "llama", "hidden_size": 8, "intermediate_size": 12, "num_attention_heads": 2}`: false,
		`{"model_type": "gpt2", "n_embd": 8, "n_inner": 12, "n_head": 2}`:                              true,
	} {
		tensor := mergedFirstMLP(t, config, value)
		columns := tensor.Shape[1]
		for _, lo := range []int{5, 0, 3} {
			got := make([]float32, 2*columns)
			require.NoError(t, tensor.ReadRows(got, lo, lo+2))
			for at, v := range got {
				o, i := lo+at/columns, at%columns
				if transposed {
					o, i = i, o
				}
				want := value(lo*columns + at)
				for k := range 3 {
					want += 2 * value(o*3+k) * value(k*in+i)
				}
				assert.Equal(t, want, v, "output %d of %d, input %d", o, out, i)
			}
		}
	}
}

func TestMergingHoldsNoWholeWeight(t *testing.T) {
	tensor := mergedFirstMLP(t, `{"model_type": "llama", "hidden_size": 2048, "intermediate_size": 4096}`, func(int) float32 { return 1 })
	piece := make([]float32, 16*2048)
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	for lo := 0; lo < 4096; lo += 16 {
		require.NoError(t, tensor.ReadRows(piece, lo, lo+16))
	}
	runtime.ReadMemStats(&after)
	assert.EqualValues(t, 7, piece[0])
	assert.Less(t, int64(after.TotalAlloc-before.TotalAlloc), tensor.Bytes()/8)
}

func TestAMergeThatOverflowsIsRefused(t *testing.T) {
	tensor := mergedFirstMLP(t, `{"model_type": "gpt2", "n_embd": 8, "n_head": 2}`, func(int) float32 { return 1e30 })
	assert.ErrorContains(t, tensor.ReadRows(make([]float32, 32), 0, 1), "h.0.mlp.c_fc makes a weight that is not finite")
}
