// Package lossscale moves the loss scale from step to step. It does no I/O.
package lossscale

import (
	"cmp"
	"math"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/internal/fault"
)

// A Scaler follows a LossScale from step to step.
type Scaler struct {
	rule  clip.LossScale
	state clip.ScaleState
}

const leastNormal = 0x1p-126

// New returns a Scaler at the initial scale, or an error that names each bad field of s.
func New(s clip.LossScale) (*Scaler, error) {
	var faults fault.Fields
	if s.GrowthInterval == 0 {
		faults.That(s == clip.Static(s.Initial), "GrowthInterval", 0, "positive for Growth, Backoff, Hysteresis or Min to apply")
		s.Initial = cmp.Or(s.Initial, 1)
	}
	s.Initial = cmp.Or(s.Initial, clip.Dynamic().Initial)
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
	return &Scaler{rule: s, state: clip.ScaleState{Scale: s.Initial}}, nil
}

// Scale returns the factor for the next loss.
func (s *Scaler) Scale() float64 { return s.state.Scale }

// State returns what Restore needs.
func (s *Scaler) State() clip.ScaleState { return s.state }

// Restore carries on from another Scaler's state, as far as this one's clip.LossScale allows: a static scale stays as it is.
func (s *Scaler) Restore(state clip.ScaleState) error {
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
