package llamacpp

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/gguf"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/lm"
)

// numbered returns a tensor whose every value is its own offset.
func numbered(name string, shape ...int) safetensors.Tensor {
	return safetensors.Tensor{Name: name, Shape: shape, ReadRows: func(dst []float32, lo, _ int) error {
		for i := range dst {
			dst[i] = float32(lo*shape[1] + i)
		}
		return nil
	}}
}

// check compares each value with what is wanted at its row and column, of a tensor that must take several pieces.
func check(t *testing.T, tensor gguf.Tensor, want func(row, column int) float32) {
	t.Helper()
	at, pieces, wrong := 0, 0, 0
	require.NoError(t, tensor.Values(func(piece []float32) error {
		assert.LessOrEqual(t, len(piece), stripLen)
		for _, v := range piece {
			if v != want(at/tensor.Shape[1], at%tensor.Shape[1]) {
				wrong++
			}
			at++
		}
		pieces++
		return nil
	}))
	assert.Equal(t, safetensors.Elements(tensor.Shape), at)
	assert.Greater(t, pieces, 1)
	assert.Zero(t, wrong)
}

func TestAGPT2IsTransposedAndScaledAcrossStrips(t *testing.T) {
	const width = 1200
	m := &Model{architecture: "gpt2", Traits: lm.Traits{Width: width, ScaleByDim: true, ScaleByLayer: true}}
	got := m.convert(numbered("transformer.h.3.attn.c_attn.weight", width, 3*width))
	assert.Equal(t, "blk.3.attn_qkv.weight", got.Name)
	assert.Equal(t, []int{3 * width, width}, got.Shape)
	check(t, got, func(row, column int) float32 {
		if row < width {
			return float32(column*3*width+row) / 4
		}
		return float32(column*3*width + row)
	})
}

func TestALlamasHeadsAreInterleavedAcrossPieces(t *testing.T) {
	const width = 1000
	m := &Model{architecture: "llama", Traits: lm.Traits{HeadDim: 6}}
	check(t, m.convert(numbered("model.layers.0.self_attn.k_proj.weight", 600, width)), func(row, column int) float32 {
		return float32((row/6*6+[]int{0, 3, 1, 4, 2, 5}[row%6])*width + column)
	})
}

func TestOnlyMatricesTakeThePrecision(t *testing.T) {
	m := &Model{architecture: "gpt2", metadata: map[string]any{}}
	tensors := []safetensors.Tensor{
		numbered("transformer.wte.weight", 5, 32), numbered("transformer.wpe.weight", 5, 32), numbered("transformer.ln_f.bias", 32),
		numbered("transformer.h.0.mlp.c_fc.weight", 32, 40), numbered("transformer.h.0.mlp.c_proj.weight", 40, 32),
	}
	var types []gguf.Type
	for _, tensor := range m.File(tensors, gguf.Q8).Tensors {
		types = append(types, tensor.Type)
	}
	assert.Equal(t, []gguf.Type{gguf.Q8, gguf.Float32, gguf.Float32, gguf.Q8, gguf.Float16}, types)
}
