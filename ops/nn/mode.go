package nn

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/zero"
)

// A Mode says how dropout, and layers that keep running statistics, behave.
type Mode int

const (
	// Training uses the batch's statistics, and moves the running ones.
	Training Mode = iota
	// Evaluation uses the running statistics, and drops nothing.
	Evaluation
	// Probing computes what Training does, and changes no buffer. An attack that should leave no trace uses it.
	Probing
)

// In returns the same model in a mode. [Bind] gives one in Training.
func (m *Model) In(mode Mode) *Model {
	other := *m
	other.mode = mode
	return &other
}

// Mode returns the model's mode.
func (m *Model) Mode() Mode { return m.mode }

// Padded returns the same model for one batch of sequences [batch, seq], in which it marks each position that is padding.
// Attention leaves those out.
func (m *Model) Padded(padding []bool) *Model {
	other := *m
	other.padding = slices.Clone(padding)
	return &other
}

// Padding returns what [Model.Padded] was given, or nil.
func (m *Model) Padding() []bool { return slices.Clone(m.padding) }

// Seeded returns the same model, with dropout that depends on a seed and its layer's name alone, so that a pass can be repeated.
// Otherwise each use draws anew, by the rank, the engine's count of steps, and the uses since the last step: a run that
// resumes then drops what an unbroken one would.
func (m *Model) Seeded(seed uint64) *Model {
	other := *m
	other.seed = func() uint64 { return seed }
	return &other
}

// Dropout returns the rate and the seed with which a named layer should drop values now, if it has the given rate in training.
func (m *Model) Dropout(name string, rate float32) (_ float32, seed uint64) {
	if m.mode == Evaluation || rate == 0 {
		return 0, 0
	}
	return rate, random.New(m.seed(), name).Bits(0)
}

func freshSeeds(engine *zero.Engine) func() uint64 {
	var step int
	var uses uint64
	return func() uint64 {
		if now := engine.Steps(); now != step {
			step, uses = now, 0
		}
		uses++
		return random.New(uint64(step), "dropout").Split(uint64(engine.Group().Rank())).Bits(uses)
	}
}
