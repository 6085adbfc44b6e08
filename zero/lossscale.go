package zero

import (
	"cmp"

	"github.com/zeroshard/zeroshard/clip"
)

// LossScale returns what the caller must multiply the loss by before backward.
func (e *Engine) LossScale() float64 {
	e.group.Lock()
	defer e.group.Unlock()
	return e.lossScale()
}

func (e *Engine) lossScale() float64 { return cmp.Or(e.gradient.scale, e.settings.scaler.Scale()) }

// ScaleState returns where the loss scale has got to. A checkpoint holds it.
func (e *Engine) ScaleState() clip.ScaleState {
	e.group.Lock()
	defer e.group.Unlock()
	return e.settings.scaler.State()
}

// SetScaleState has a dynamic loss scale go on from a state, once the gradient that there is now is gone. It leaves a
// static one as it is. Ranks must have the same state by the next Step.
func (e *Engine) SetScaleState(state clip.ScaleState) error {
	e.group.Lock()
	defer e.group.Unlock()
	if e.gradient.begun || e.pass != nil {
		e.gradient.scale = e.lossScale()
	}
	return e.settings.scaler.Restore(state)
}
