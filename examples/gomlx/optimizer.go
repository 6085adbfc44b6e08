package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/gomlx/gomlx/core/graph"
	"github.com/gomlx/gomlx/core/tensors"
	ml "github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/model/initializer"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/zero"
)

// gradientScope holds a variable for each gradient, which is how it leaves the trainer's graph.
const gradientScope = "/zeroshard"

// An Optimizer takes the place of GoMLX's in a train.Trainer. Call Step after each TrainStep.
//
// The engine shards and offloads the master weights, the averaged gradient and the rule's state. GoMLX runs a model as
// one graph, so each rank also keeps a whole copy of the weights and of its own gradient, outside the budget.
//
// The rate, its schedule and clipping come from the zero.Config, never from GoMLX's hyperparameters. Step overwrites
// the trainable variables, so change them with Param.WriteMaster. The others, such as running statistics, stay each
// rank's own.
type Optimizer struct {
	*zero.Engine
	variables []*ml.Variable                   // the trainable ones, in the order of the engine's parameters
	gradients map[*ml.Variable]*ml.Variable    // of those that some graph uses
	sent      map[*ml.Variable]*tensors.Tensor // the last gradient that the engine was given
}

// NewOptimizer makes an engine for a model's trainable variables. They must be float32 and have their initial values,
// the same on every rank. It is collective.
func NewOptimizer(ctx context.Context, group comm.Group, model *ml.Store, config zero.Config) (*Optimizer, error) {
	if config.LossScale != (clip.LossScale{}) {
		return nil, errors.New("GoMLX's trainer does not scale the loss: leave LossScale unset")
	}
	o := &Optimizer{gradients: map[*ml.Variable]*ml.Variable{}, sent: map[*ml.Variable]*tensors.Tensor{}}
	var specs []zero.Spec
	for v := range model.IterVariables() {
		if v.Trainable {
			o.variables = append(o.variables, v)
			specs = append(specs, specOf(v))
		}
	}
	var err error
	if o.Engine, err = zero.New(ctx, group, specs, config); err != nil {
		return nil, err
	}
	return o, nil
}

func specOf(v *ml.Variable) zero.Spec {
	return zero.Spec{Name: v.Path(), Shape: v.Shape().Dimensions, Init: func(dst []float32, offset int) error {
		initial, err := v.Value()
		if err != nil {
			return err
		}
		return tensors.ConstFlatData(initial, func(values []float32) { copy(dst, values[offset:]) })
	}}
}

// UpdateGraph is called by the trainer as it builds a graph. It keeps the gradients, and changes no weight.
func (o *Optimizer) UpdateGraph(scope *ml.Scope, g *graph.Graph, loss *graph.Node) {
	model, grads := scope.Store(), scope.BuildTrainableVariablesGradientsGraph(loss)
	for v := range model.IterVariables() {
		if !v.Trainable || !v.InUseByGraph(g) {
			continue
		}
		if err := o.Param(v.Path()).Err(); err != nil {
			panic(fmt.Errorf("make every trainable variable before NewOptimizer: %w", err)) // TrainStep returns it.
		}
		o.gradients[v] = model.VariableWithShape(gradientScope+v.Path(), v.Shape(), initializer.Zero).SetTrainable(false)
		o.gradients[v].SetNodeValue(grads[0])
		grads = grads[1:]
	}
	optimizer.IncrementGlobalStep(g, loss.DType())
}

// Clear deletes the gradients' variables, once training is over.
func (o *Optimizer) Clear(scope *ml.Scope) error {
	return scope.Store().DeleteVariablesInScope(gradientScope)
}

// Step hands the last TrainStep's gradients to the engine, steps, and gives the model its new weights. It is collective.
func (o *Optimizer) Step(ctx context.Context) (zero.Result, error) {
	if err := o.Backward(ctx, o.addGradients); err != nil {
		return zero.Result{}, err
	}
	result, err := o.Engine.Step(ctx)
	if err != nil {
		return result, err
	}
	return result, o.Fetch(ctx)
}

func (o *Optimizer) addGradients(pass *zero.Pass) error {
	for i, param := range o.Params() {
		v := o.variables[i]
		// A graph replaces the tensors that it writes. So a variable that this one did not use still has the old tensor.
		if o.gradients[v] == nil || o.gradients[v].MustValue() == o.sent[v] {
			continue
		}
		o.sent[v] = o.gradients[v].MustValue()
		var err error
		tensors.MustConstFlatData(o.sent[v], func(grad []float32) { err = pass.Add(param, device.Floats(grad)) })
		if err != nil {
			return err
		}
	}
	return nil
}

// Fetch copies the engine's weights to the model. Step does so itself; call it after Load or Param.WriteMaster.
func (o *Optimizer) Fetch(ctx context.Context) (err error) {
	for i, param := range o.Params() {
		tensors.MustMutableFlatData(o.variables[i].MustValue(), func(weights []float32) { err = param.ReadMaster(ctx, weights) })
		if err != nil {
			return err
		}
	}
	return nil
}
