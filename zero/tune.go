package zero

import (
	"cmp"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/optim"
)

// Steps returns the number of steps taken, leaving out those that were skipped.
func (e *Engine) Steps() int { return locked(e, func() int { return e.stepper.Steps }) }

// SetLR replaces the rate of a group's rule; the empty name is Config.Rule. The schedule still scales it.
// Ranks must have the same rates by the next Step.
func (e *Engine) SetLR(group string, lr float64) error {
	return locked(e, func() error { return e.stepper.SetRate(group, lr) })
}

// SetRule replaces a group's rule, its rate included, with one that keeps the same kinds of state; the empty name is
// Config.Rule. Ranks must have the same rules by the next Step. A checkpoint does not hold them.
func (e *Engine) SetRule(group string, rule optim.Rule) error {
	return locked(e, func() error { return e.stepper.SetRule(group, rule) })
}

// SetClip replaces Config.Clip. Ranks must have the same one by the next Step.
func (e *Engine) SetClip(rule clip.Rule) error {
	return locked(e, func() error {
		err := rule.Validate()
		if err == nil {
			e.stepper.Clip = rule
		}
		return err
	})
}

// LossScale returns what the caller must multiply the loss by before backward.
func (e *Engine) LossScale() float64 { return locked(e, e.lossScale) }

func (e *Engine) lossScale() float64 { return cmp.Or(e.reducer.Scale, e.stepper.Scaler.Scale()) }

// ScaleState returns where the loss scale has got to. A checkpoint holds it.
func (e *Engine) ScaleState() clip.ScaleState {
	return locked(e, func() clip.ScaleState { return e.stepper.Scaler.State() })
}

// SetScaleState has a dynamic loss scale go on from a state, once the gradient that there is now is gone. It leaves a
// static one as it is. Ranks must have the same state by the next Step.
func (e *Engine) SetScaleState(state clip.ScaleState) error {
	return locked(e, func() error {
		if e.reducer.Begun || e.peers.Life.State() == engine.InPass {
			e.reducer.Scale = e.lossScale()
		}
		return e.stepper.Scaler.Restore(state)
	})
}
