package clip

import (
	"cmp"
	"math"

	"github.com/zeroshard/zeroshard/internal/fault"
)

// A LossScale says what the loss is multiplied by before backward, so that small gradients survive float16.
// The zero LossScale is a constant 1.
type LossScale struct {
	// Initial is the first scale. Zero means 1 for a static scale, and 65536 for a dynamic one.
	Initial float64
	// GrowthInterval is the number of good steps in a row after which the scale grows.
	// Zero makes the scale static, and then the fields below must be zero too.
	GrowthInterval int
	// Growth and Backoff multiply the scale when it grows and shrinks. Zero means 2 and 0.5.
	Growth, Backoff float64
	// Hysteresis is the number of overflows, since the scale last grew, at which it starts to shrink.
	// Zero means 1: every overflow shrinks it.
	Hysteresis int
	// Min is the floor that the scale never shrinks below. Zero means the least normal float32.
	Min float64
}

// Static returns a loss scale that never changes.
func Static(scale float64) LossScale { return LossScale{Initial: scale} }

// Dynamic returns the loss scale of PyTorch's GradScaler, with its defaults.
func Dynamic() LossScale { return LossScale{Initial: 65536, GrowthInterval: 2000} }

// A ScaleState is all that a dynamic loss scale has learnt from the steps so far.
type ScaleState struct {
	Scale     float64
	GoodSteps int // since the last overflow or growth
	Overflows int // since the last growth
}

// A Scaler follows a LossScale from step to step.
type Scaler struct {
	rule  LossScale
	state ScaleState
}

const leastNormal = 0x1p-126

// NewScaler returns a Scaler at the initial scale, or an error that names each bad field of s.
func NewScaler(s LossScale) (*Scaler, error) {
	var faults fault.Fields
	if s.GrowthInterval == 0 {
		faults.That(s == Static(s.Initial), "GrowthInterval", 0, "positive for Growth, Backoff, Hysteresis or Min to apply")
		s.Initial = cmp.Or(s.Initial, 1)
	}
	s.Initial = cmp.Or(s.Initial, Dynamic().Initial)
	s.Growth = cmp.Or(s.Growth, 2)
	s.Backoff = cmp.Or(s.Backoff, 0.5)
	s.Min = cmp.Or(s.Min, leastNormal)
	faults.That(s.Initial >= leastNormal && s.Initial <= math.MaxFloat32, "Initial", s.Initial, "a positive float32")
	faults.That(s.GrowthInterval >= 0, "GrowthInterval", s.GrowthInterval, "0 or more")
	faults.That(s.Growth > 1, "Growth", s.Growth, "above 1")
	faults.That(s.Backoff > 0 && s.Backoff < 1, "Backoff", s.Backoff, "between 0 and 1")
	faults.That(s.Hysteresis >= 0, "Hysteresis", s.Hysteresis, "0 or more")
	faults.That(s.Min >= leastNormal && s.Min <= max(s.Initial, leastNormal), "Min", s.Min, "positive and at most Initial")
	if err := faults.Err(); err != nil {
		return nil, err
	}
	return &Scaler{rule: s, state: ScaleState{Scale: s.Initial}}, nil
}

// Scale returns the factor for the next loss.
func (s *Scaler) Scale() float64 { return s.state.Scale }

// State returns what Restore needs.
func (s *Scaler) State() ScaleState { return s.state }

// Restore carries on from another Scaler's state, as far as this one's LossScale allows: a static scale stays as it is.
func (s *Scaler) Restore(state ScaleState) error {
	var faults fault.Fields
	faults.That(state.Scale >= leastNormal && state.Scale <= math.MaxFloat32, "the loss scale", state.Scale, "a positive float32")
	faults.That(state.GoodSteps >= 0, "the count of good steps", state.GoodSteps, "0 or more")
	faults.That(state.Overflows >= 0, "the count of overflows", state.Overflows, "0 or more")
	if len(faults) == 0 && s.rule.GrowthInterval > 0 {
		s.state = state
		s.state.Scale, s.state.GoodSteps = max(state.Scale, s.rule.Min), min(state.GoodSteps, s.rule.GrowthInterval-1)
	}
	return faults.Err()
}

// Update takes in whether a step's gradient overflowed.
func (s *Scaler) Update(overflowed bool) {
	rule, state := s.rule, &s.state
	if rule.GrowthInterval == 0 {
		return
	}
	if overflowed {
		state.GoodSteps = 0
		if state.Overflows++; state.Overflows >= rule.Hysteresis {
			state.Scale = max(state.Scale*rule.Backoff, rule.Min)
		}
		return
	}
	if state.GoodSteps++; state.GoodSteps == rule.GrowthInterval {
		state.GoodSteps, state.Overflows = 0, 0
		if grown := state.Scale * rule.Growth; grown <= math.MaxFloat32 {
			state.Scale = grown
		}
	}
}
