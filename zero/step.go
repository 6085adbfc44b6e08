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
	schedule, invalid := e.scheduled()
	err = e.call(ctx, func() error {
		// 1. Finish reducing, so that each rank has the whole gradient of its shards.
		refusal := cmp.Or(invalid, e.stepper.CheckRates(schedule), e.unleased(), e.restored())
		if err := e.meetOverGradient(ctx, "Step", e.terms(schedule), refusal); err != nil {
			return err
		}

		// 2. Total the chunks' ledgers.
		total, err := update.TotalLedgers(ctx, e.peers, e.shards)
		if err != nil {
			return err
		}
		scale, divisor := e.lossScale(), e.divisor()
		result = Result{GradNorm: total.L2() / divisor, GradMax: float64(total.Max) / divisor, ClipFactor: 1, LR: e.stepper.Rate("") * schedule}

		// 3. Skip the step, or turn averaging, unscaling and clipping into one factor.
		if e.stepper.Count(total.NonFinite); total.NonFinite {
			result.Skipped, result.NonFinite, result.GradMax = true, e.specs[total.FirstNonFinite].Name, math.NaN()
			e.consumeGradient(scale)
			return e.checkSkips(result.NonFinite)
		}
		result.ClipFactor = e.stepper.Clip.Factor(result.GradNorm, result.GradMax)

		// 4. Queue each chunk's update.
		changed, err := e.stepper.Queue(ctx, e.peers, e.shards, total.Present, result.ClipFactor/divisor, schedule)
		if err != nil {
			return err
		}

		// 5. Reset the ledgers, and run the updates that cannot wait for their chunk's next use.
		e.consumeGradient(scale)
		return update.Start(ctx, e.peers, e.shards, e.gatherer, changed)
	})
	return result, err
}

// consumeGradient resets every chunk's norm state, unless the gradient is to be kept, with the loss scale that it carries.
func (e *Engine) consumeGradient(scale float64) {
	if e.config.KeepGradient {
		e.reducer.Keep(scale)
	} else {
		e.reducer.Reset()
	}
}

func (s *settings) checkSkips(latest string) error {
	if s.config.MaxSkips > 0 && s.stepper.Skips >= s.config.MaxSkips {
		return fmt.Errorf("%w: the gradient was not finite in %d steps in a row, lately in %q", ErrDiverged, s.stepper.Skips, latest)
	}
	return nil
}

// terms describes what a caller can change without communicating, for ranks to compare, given the schedule's factor.
func (s *settings) terms(schedule float64) string {
	if s.layout.Ranks == 1 {
		return ""
	}
	return s.stepper.Describe(schedule) + "\n" + describeStorage(s.specs)
}

// scheduled asks the schedule, which is the caller's code and so runs outside the lock, for the next step's factor.
func (e *Engine) scheduled() (factor float64, err error) {
	step := e.Steps()
	err = fault.Recover(func() error {
		factor = e.config.Schedule(step)
		var faults fault.Fields
		faults.NonNegative(fmt.Sprint("the schedule's factor at step ", step), factor)
		return faults.Err()
	})
	return factor, err
}

// divisor returns what the sum of all that was added is divided by, to give the gradient.
func (e *Engine) divisor() float64 {
	return cmp.Or(e.reducer.Count, float64(e.shards.Ranks)) * e.lossScale()
}

// GradNorm returns the Euclidean norm of the gradient as Step would see it now: averaged, unscaled and not yet clipped.
// It is NaN if the gradient is not finite. It is collective.
func (e *Engine) GradNorm(ctx context.Context) (gradNorm float64, err error) {
	err = e.call(ctx, func() error {
		if err := e.meetOverGradient(ctx, "GradNorm", "", nil); err != nil {
			return err
		}
		total, err := update.TotalLedgers(ctx, e.peers, e.shards)
		gradNorm = total.L2() / e.divisor()
		return err
	})
	return gradNorm, err
}

// ZeroGrad drops the gradient, and with it any failed pass. It touches no memory and does not communicate, but every
// rank must call it between the same passes. None is needed after a Step, unless Config.KeepGradient is set.
func (e *Engine) ZeroGrad() {
	e.peers.Lock()
	defer e.peers.Unlock()
	if pass := e.peers.Life.Pass(); pass != nil {
		pass.Fail(errors.New("ZeroGrad was called during a backward pass"))
	} else {
		e.reducer.ZeroGrad()
	}
}
