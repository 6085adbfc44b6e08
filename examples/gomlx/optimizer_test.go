package main

import (
	"testing"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	ml "github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A pair is two scalars, a and b, that start at 10. A step on either takes 1 from it.
type pair struct {
	model     *ml.Store
	optimizer *Optimizer
	trainer   *train.Trainer
}

func newPair(t *testing.T) pair {
	t.Helper()
	model := ml.NewStore()
	model.VariableWithValue("a", float32(10))
	model.VariableWithValue("b", float32(10))
	optimizer, err := NewOptimizer(t.Context(), comm.Single(), model, zero.Config{Rule: optim.NewSGD(1)})
	require.NoError(t, err)
	t.Cleanup(optimizer.Abort)

	scale := func(model *ml.Scope, name any, inputs []*graph.Node) []*graph.Node {
		v := model.VariableWithValue(name.(string), float32(10))
		return []*graph.Node{graph.Mul(inputs[0], v.NodeValue(inputs[0].Graph()))}
	}
	loss := func(_, predictions []*graph.Node) *graph.Node { return predictions[0] }
	return pair{model, optimizer, train.NewTrainer(backend, model, scale, loss, optimizer, nil, nil)}
}

func (p pair) step(t *testing.T, name string) error {
	t.Helper()
	one := []*tensors.Tensor{tensors.FromValue([]float32{1})}
	if _, err := p.trainer.TrainStep(train.Batch{Spec: name, Inputs: one, Labels: one}); err != nil {
		return err
	}
	result, err := p.optimizer.Step(t.Context())
	assert.Equal(t, 1.0, result.GradNorm)
	return err
}

func (p pair) value(name string) float32 {
	return tensors.ToScalar[float32](p.model.GetVariable(name).MustValue())
}

func TestAVariableThatAStepDoesNotUseIsLeftAlone(t *testing.T) {
	p := newPair(t)
	for _, name := range []string{"a", "b", "b", "a", "b"} {
		require.NoError(t, p.step(t, name))
	}
	assert.Equal(t, []float32{8, 7}, []float32{p.value("a"), p.value("b")})
	assert.EqualValues(t, 5, p.trainer.GlobalStep())

	before := p.model.NumVariables()
	require.NoError(t, p.optimizer.Clear(p.model.RootScope()))
	assert.Equal(t, before-2, p.model.NumVariables())
}

func TestResume(t *testing.T) {
	first, second, dir := newPair(t), newPair(t), t.TempDir()
	require.NoError(t, first.step(t, "a"))
	require.NoError(t, first.optimizer.Save(t.Context(), dir))

	require.NoError(t, second.optimizer.Load(t.Context(), dir))
	require.NoError(t, second.optimizer.Fetch(t.Context()))
	assert.Equal(t, float32(9), second.value("a"))
	require.NoError(t, second.step(t, "a"))
	assert.Equal(t, float32(8), second.value("a"))
}

func TestRefusals(t *testing.T) {
	err := newPair(t).step(t, "late")
	assert.ErrorContains(t, err, "before NewOptimizer")
	assert.ErrorContains(t, err, "/late")

	model := ml.NewStore()
	model.VariableWithValue("wide", []float64{1})
	_, err = NewOptimizer(t.Context(), comm.Single(), model, zero.Config{Rule: adam})
	assert.ErrorContains(t, err, "/wide")
	assert.ErrorContains(t, err, "Float64")

	_, err = NewOptimizer(t.Context(), comm.Single(), model, zero.Config{Rule: adam, LossScale: clip.Dynamic()})
	assert.ErrorContains(t, err, "LossScale")
}
