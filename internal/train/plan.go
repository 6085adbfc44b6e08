package train

import (
	"iter"

	"github.com/zeroshard/zeroshard/internal/random"
)

// A Plan says which samples each step takes. Every epoch is all of them, in order or newly shuffled, cut into steps.
type Plan struct {
	Samples       int
	StepsPerEpoch int
	Steps         int // to take, which may be fewer than the epochs hold
	Epochs        int // that those steps reach into

	span                  int // the steps of all the epochs, which the schedule spans
	seed                  uint64
	inOrder               bool
	ranks, batch, perStep int
}

// Plan returns the plan for a number of samples, which is at least one.
func (s Settings) Plan(samples int) Plan {
	p := Plan{Samples: samples, seed: s.Seed, inOrder: s.InOrder, ranks: s.Ranks, batch: s.Batch, perStep: s.Ranks * s.Batch * s.Accumulate}
	p.StepsPerEpoch = ceilDiv(samples, p.perStep)
	p.span = s.Epochs * p.StepsPerEpoch
	p.Steps = p.span
	if s.Steps > 0 {
		p.Steps = min(p.Steps, s.Steps)
	}
	p.Epochs = ceilDiv(p.Steps, p.StepsPerEpoch)
	return p
}

// StepSamples returns the most samples that a step takes.
func (p Plan) StepSamples() int { return min(p.perStep, p.Samples) }

// PassSamples returns the samples that all ranks together have in one of a step's passes.
func (p Plan) PassSamples(step Step, pass int) int {
	return min(p.ranks*p.batch, step.Samples-pass*p.ranks*p.batch)
}

// LastPass returns the same for the last pass of an epoch, which is the smallest.
func (p Plan) LastPass() int { return 1 + (p.Samples-1)%(p.ranks*p.batch) }

// A Step is one rank's part in a step.
type Step struct {
	Number, Epoch int  // from 1
	EndsEpoch     bool // true of the plan's last step too
	Samples       int  // of all ranks
	// Passes holds the indices of the rank's samples. All ranks have the same number of passes, though in the short
	// last step of an epoch some may be empty. A place in a step falls to the same rank and pass in every step.
	Passes [][]int
}

// For yields a rank's part in each step.
func (p Plan) For(rank int) iter.Seq[Step] {
	return func(yield func(Step) bool) {
		for number := 1; number <= p.Steps; number++ {
			if !yield(p.step(number, rank)) {
				return
			}
		}
	}
}

func (p Plan) step(number, rank int) Step {
	epoch, first := (number-1)/p.StepsPerEpoch+1, (number-1)%p.StepsPerEpoch*p.perStep
	end := min(first+p.perStep, p.Samples)
	step := Step{Number: number, Epoch: epoch, EndsEpoch: number == p.Steps || end == p.Samples, Samples: end - first}
	for pass := first; pass < end; pass += p.ranks * p.batch {
		step.Passes = append(step.Passes, p.samples(epoch, min(pass+rank*p.batch, end), min(pass+(rank+1)*p.batch, end)))
	}
	return step
}

// samples returns those at places lo up to hi of an epoch. No list of a whole epoch is made: it may not fit in memory.
func (p Plan) samples(epoch, lo, hi int) []int {
	order := random.New(p.seed, "sample order").Split(uint64(epoch))
	samples := make([]int, hi-lo)
	for i := range samples {
		samples[i] = lo + i
		if !p.inOrder {
			samples[i] = order.Permute(lo+i, p.Samples)
		}
	}
	return samples
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
