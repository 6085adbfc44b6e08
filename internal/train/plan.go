package train

import (
	"iter"
	"slices"

	"github.com/zeroshard/zeroshard/internal/random"
)

// A Plan says which samples each step takes. Every epoch is a new shuffle of them all, cut into steps.
type Plan struct {
	Samples       int
	StepsPerEpoch int
	Steps         int // to take, which may be fewer than the epochs hold
	Epochs        int // that those steps reach into

	span                  int // the steps of all the epochs, which the schedule spans
	seed                  uint64
	ranks, batch, perStep int
}

// Plan returns the plan for a number of samples, which is at least one.
func (s Settings) Plan(samples int) Plan {
	p := Plan{Samples: samples, seed: s.Seed, ranks: s.Ranks, batch: s.Batch, perStep: s.Ranks * s.Batch * s.Accumulate}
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
		number := 0
		for epoch := 1; epoch <= p.Epochs; epoch++ {
			for samples := range slices.Chunk(p.shuffle(epoch), p.perStep) {
				number++
				last := number == p.Steps
				step := Step{number, epoch, last || number%p.StepsPerEpoch == 0, len(samples), p.deal(samples, rank)}
				if !yield(step) || last {
					return
				}
			}
		}
	}
}

func (p Plan) shuffle(epoch int) []int {
	draws := random.New(p.seed, "sample order").Split(uint64(epoch))
	order := make([]int, p.Samples)
	for i := range order {
		j := draws.Bits(uint64(i)) % uint64(i+1)
		order[i], order[j] = order[j], i
	}
	return order
}

func (p Plan) deal(samples []int, rank int) (passes [][]int) {
	for pass := range slices.Chunk(samples, p.ranks*p.batch) {
		passes = append(passes, pass[min(rank*p.batch, len(pass)):min((rank+1)*p.batch, len(pass))])
	}
	return passes
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
