package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/perturb"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/fault"
)

// A Perturbation moves weights w along their gradient g:
//
//	w += Radius · g/‖g‖        SAM, and with PerTensor and an embedding in Params, FGM
//	w += Radius · ‖w‖ · g/‖g‖  if Relative; with PerTensor, AWP
type Perturbation struct {
	Radius float64
	// PerTensor takes the norms of each parameter by itself, instead of all together.
	PerTensor bool
	// Relative makes Radius a share of the weights' norm.
	Relative bool
	// Params names the parameters to move, which are dense and not frozen. Nil means all such.
	Params []string
}

// Perturb moves weights along the gradient so far, until [Engine.Restore], and leaves the gradient as it is. Weights stay
// where they are if they have no gradient, or if its norm is zero or not finite. It is collective, and no rank may hold a lease.
//
// The old weights take 4 bytes each of the pool, sharded and offloaded like the rest. If the first call finds no room for
// them, it changes nothing. A second call before Restore moves the weights further.
func (e *Engine) Perturb(ctx context.Context, p Perturbation) error {
	return e.call(ctx, func() error {
		var faults fault.Fields
		faults.NonNegative("the Radius", p.Radius)
		for _, name := range p.Params {
			param := e.Param(name)
			faults.That(param.err == nil && replaceable(param.sel.Tensor), "a name in Params", fmt.Sprintf("%q", name), "that of a dense parameter that is not frozen")
		}
		if err := e.meetOverGradient(ctx, "Perturb", fmt.Sprintf("%+v", p), cmp.Or(faults.Err(), e.unleased())); err != nil {
			return err
		}
		total, err := update.TotalLedgers(ctx, e.peers, e.shards)
		if err != nil {
			return err
		}
		tensors := e.replaceable(func(t *engine.Tensor) bool {
			return total.Present.Has(t.Index) && (p.Params == nil || slices.Contains(p.Params, t.Name))
		})
		if tensors == nil {
			return errors.New("none of the parameters to perturb has a gradient: make a backward pass first")
		}
		return e.perturber.Ascend(ctx, tensors, perturb.Radius{Length: p.Radius, PerTensor: p.PerTensor, Relative: p.Relative})
	})
}

// UseAverage puts the moving average of Config.Average in place of the weights until [Engine.Restore], to score it or to
// read it out. It takes the room that [Engine.Perturb] does. It is collective, and no rank may hold a lease.
func (e *Engine) UseAverage(ctx context.Context) error {
	return e.call(ctx, func() error {
		refusal := e.unleased()
		if e.config.Average == 0 {
			refusal = errors.New("the engine keeps no average of its weights: set Config.Average")
		}
		if err := e.meet(ctx, "UseAverage", "", cmp.Or(refusal, e.peers.Life.BetweenPasses())); err != nil {
			return err
		}
		return e.perturber.UseAverage(ctx, e.replaceable(func(t *engine.Tensor) bool { return t.HasState }))
	})
}

// Restore undoes all calls of [Engine.Perturb] and [Engine.UseAverage] since the last, bit for bit. Until then, steps, saves,
// loads and writes of weights are refused. It is collective, and no rank may hold a lease.
func (e *Engine) Restore(ctx context.Context) error {
	return e.call(ctx, func() error {
		if err := e.meet(ctx, "Restore", "", cmp.Or(e.unleased(), e.peers.Life.BetweenPasses())); err != nil {
			return err
		}
		return e.perturber.Restore(ctx)
	})
}

func replaceable(t *engine.Tensor) bool { return t.Kind == chunk.Dense && !t.Frozen }

// replaceable returns those of the dense and trained tensors that are wanted.
func (e *Engine) replaceable(wanted func(*engine.Tensor) bool) (tensors engine.TensorSet) {
	for _, t := range e.shards.Tensors {
		if replaceable(t) && wanted(t) {
			tensors.Add(t.Index)
		}
	}
	return tensors
}

// restored returns an error if the weights are not the model's own.
func (e *Engine) restored() error {
	if e.perturber.Active() {
		return errors.New("the weights are perturbed or averaged: call Restore first")
	}
	return nil
}
