package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/internal/fault"
)

// A Result describes one step. It is the same on every rank.
type Result struct {
	// GradNorm and GradMax are the Euclidean norm and the largest magnitude of the gradient: averaged, unscaled and
	// before clipping. They are NaN if the step was skipped.
	GradNorm, GradMax float64
	// ClipFactor is what clipping multiplied the gradient by: 1 if it did not.
	ClipFactor float64
	// LR is the rate of Config.Rule in this step, after the schedule; 0 if there is no such rule.
	LR float64
	// Skipped says that the gradient was not finite, so that nothing changed but the loss scale.
	Skipped bool
	// NonFinite names the first parameter at fault in a skipped step.
	NonFinite string
}

// ErrDiverged is wrapped by the error of a step that is at least the Config.MaxSkips'th skipped in a row.
// That step's Result is valid, and the engine still works.
var ErrDiverged = errors.New("training has diverged")

// Step consumes the gradient: it averages, unscales and clips it, and updates every parameter that has one.
// It is collective, and happens on all ranks or on none. No rank may hold a lease. See also Config.KeepGradient.
//
// When state is offloaded, an update may be left until its weights are next used. Any access sees it done, and
// [Engine.Wait] finishes them all.
func (e *Engine) Step(ctx context.Context) (result Result, err error) {
	factor, invalid := e.scheduled()
	err = e.call(ctx, func() error {
		if err := e.meetOverGradient(ctx, "Step", e.terms(factor), cmp.Or(invalid, e.settings.checkRates(factor), e.unleased())); err != nil {
			return err
		}
		if e.settings.KeepGradient {
			e.gradient.keep(e.lossScale())
		} else {
			defer e.dropGradient()
		}
		result, err = e.step(ctx, factor)
		return err
	})
	return result, err
}

func (e *Engine) step(ctx context.Context, factor float64) (Result, error) {
	m, err := e.measure(ctx)
	if err != nil {
		return Result{}, err
	}
	cfg, divisor := e.settings, e.divisor()
	result := Result{GradNorm: m.L2() / divisor, GradMax: float64(m.Max) / divisor, ClipFactor: 1, LR: cfg.rate("") * factor}
	cfg.scaler.Update(m.NonFinite)
	if m.NonFinite {
		result.Skipped, result.NonFinite, result.GradMax = true, e.tensors[m.nonFinite].Name, math.NaN()
		if e.skips++; cfg.MaxSkips > 0 && e.skips >= cfg.MaxSkips {
			return result, fmt.Errorf("%w: the gradient was not finite in %d steps in a row, lately in %q", ErrDiverged, e.skips, result.NonFinite)
		}
		return result, nil
	}

	result.ClipFactor = cfg.Clip.Factor(result.GradNorm, result.GradMax)
	e.steps, e.skips = e.steps+1, 0
	for _, t := range e.tensors {
		if m.has(t) {
			t.updates, t.stateful = t.updates+1, true
			t.version.Add(1)
		}
	}
	shared := update.Args{Scale: float32(result.ClipFactor / divisor), Limit: float32(cfg.Clip.Limit()), LR: factor}
	if err := e.shareBuffers(ctx); err != nil {
		return result, err
	}
	return result, e.commit(ctx, &m, shared)
}

// unleased returns an error if the weights must not change now.
func (e *Engine) unleased() error {
	if n := e.leases.Load(); n > 0 {
		return fmt.Errorf("weights cannot change while they are leased: release every lease first (%d held)", n)
	}
	return nil
}

// scheduled asks the schedule, which is the caller's code and so runs outside the lock, for the next step's factor.
func (e *Engine) scheduled() (factor float64, err error) {
	step := e.Steps()
	err = fault.Recover(func() error {
		factor = e.settings.Schedule(step)
		var faults fault.Fields
		faults.NonNegative(fmt.Sprint("the schedule's factor at step ", step), factor)
		return faults.Err()
	})
	return factor, err
}

// Steps returns the number of steps taken, leaving out those that were skipped.
func (e *Engine) Steps() int {
	e.group.Lock()
	defer e.group.Unlock()
	return e.steps
}
