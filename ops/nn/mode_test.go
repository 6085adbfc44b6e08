package nn_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

func TestOnlyTrainingChangesABuffer(t *testing.T) {
	// It multiplies by its last input.
	echo := nn.Layer{
		Specs: func(uint64) []zero.Spec {
			return []zero.Spec{{Name: "last", Kind: zero.Buffer, Shape: []int{1}, Init: from(2)}}
		},
		Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
			last := m.Buffer(x.Tape(), "last")
			m.SetBuffer("last", x)
			return x.Mul(last)
		},
	}
	on := devicetest.Opaque(t)
	model, _ := build(t, echo, zero.Config{Memory: newPool(t, offload.Budget{On: on})})
	assert.Equal(t, []float32{6}, floats(t, model.In(nn.Evaluation).Forward(input(t, on, 3))))
	assert.Equal(t, []float32{8}, floats(t, model.In(nn.Probing).Forward(input(t, on, 4))))

	x := input(t, on, 5)
	y := x.Tape().Recompute(func() *ops.Tensor { return model.Forward(x) })
	assert.Equal(t, []float32{35}, floats(t, model.Forward(input(t, on, 7))))
	grads := backward(t, model, y, nn.BackwardOptions{Inputs: []*ops.Tensor{x}})
	assert.Equal(t, []float32{2}, floats(t, grads[0]), "backward reads the value that forward did")
}

func TestAnEmbeddingTableLearnsInTheRowsThatWereLookedUp(t *testing.T) {
	table := nn.Layer{
		Specs: func(uint64) []zero.Spec {
			return []zero.Spec{{Name: "table", Kind: zero.Sparse, Shape: []int{3, 1}, Init: from(10, 20, 30)}}
		},
		Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
			return m.Pick(x.Tape(), "table", []int{2, 0, 2}).Reshape(3).Mul(x)
		},
	}
	model, engine := build(t, table, zero.Config{})
	y := model.Forward(input(t, engine.Device(), 1, 2, 4))
	assert.Equal(t, []float32{30, 20, 120}, floats(t, y))
	backward(t, model, y.Sum(), nn.BackwardOptions{})
	assert.Equal(t, []float32{2, 0, 5}, gradOf(t, engine, "table"))
	_, err := engine.Step(t.Context())
	require.NoError(t, err)
	assert.Equal(t, []float32{25, 8, 25}, floats(t, model.Forward(input(t, engine.Device(), 1, 1, 1))))
}
