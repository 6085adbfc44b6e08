package train

import (
	"iter"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/optim"
)

// A Position is how far a run has got.
type Position struct {
	Step    int `json:"step"`    // steps taken, skipped ones too
	Samples int `json:"samples"` // that they took, in all epochs
}

// A Plan says which samples each step takes. Every epoch is all of them, in order or newly shuffled, cut into steps.
// In the epoch where a run resumes, the cuts are counted from there.
type Plan struct {
	Samples       int
	StepsPerEpoch int
	From          Position
	Steps         int // the number of the last, which may come before the epochs end
	Epochs        int // that those steps reach into

	seed    uint64
	inOrder bool
	split   split
	perStep int
}

// Plan returns the plan for a number of samples, which is at least one, from a position on.
func (s Settings) Plan(samples int, from Position) Plan {
	p := Plan{Samples: samples, From: from, seed: s.Seed, inOrder: s.InOrder, split: split{s.Ranks, s.Batch}, perStep: s.Ranks * s.Batch * s.Accumulate}
	p.StepsPerEpoch = ceilDiv(samples, p.perStep)
	last := from.Step + s.Epochs*p.StepsPerEpoch - p.behind()
	if s.Steps > 0 {
		last = min(last, s.Steps)
	}
	p.Steps = max(last, from.Step)
	p.Epochs = ceilDiv(p.behind()+p.Steps-from.Step, p.StepsPerEpoch)
	return p
}

// Rest returns the samples that are left of the epoch in which the plan starts.
func (p Plan) Rest() int { return p.Samples - p.From.Samples%p.Samples }

// behind returns how many steps of the plan's size would leave as many to take as its start does.
func (p Plan) behind() int {
	return (p.From.Samples/p.Samples+1)*p.StepsPerEpoch - ceilDiv(p.Rest(), p.perStep)
}

// follow adapts a schedule whose epochs have so many steps to the plan's steps, so that it is as far on at each sample.
func (p Plan) follow(schedule optim.Schedule, stepsPerEpoch int) optim.Schedule {
	shift := p.behind() - p.From.Step
	return func(step int) float64 {
		step = max(step+shift, 0)
		epochs, rest := step/p.StepsPerEpoch, step%p.StepsPerEpoch
		return schedule(epochs*stepsPerEpoch + int(float64(rest)*(float64(stepsPerEpoch)/float64(p.StepsPerEpoch))))
	}
}

// StepSamples returns the most samples that a step takes.
func (p Plan) StepSamples() int { return min(p.perStep, p.Samples) }

// PassSamples returns the samples that all ranks together have in one of a step's passes.
func (p Plan) PassSamples(step Step, pass int) int {
	return min(p.split.pass(), step.Samples-pass*p.split.pass())
}

// LastPass returns the same for the last pass of a whole epoch, which is its smallest.
func (p Plan) LastPass() int { return 1 + (p.Samples-1)%p.split.pass() }

// A Step is one rank's part in a step.
type Step struct {
	Number, Epoch int // from 1
	EndsEpoch     bool
	Samples       int // of all ranks
	Before        int // samples that the earlier steps took
	// Passes holds the indices of the rank's samples. All ranks have the same number of passes, though in the short
	// last step of an epoch some may be empty. A place in a step falls to the same rank and pass in every step.
	Passes [][]int
}

// For yields a rank's part in each step.
func (p Plan) For(rank int) iter.Seq[Step] {
	return func(yield func(Step) bool) {
		for at := p.From; at.Step < p.Steps; {
			step := p.step(at, rank)
			if at = (Position{step.Number, at.Samples + step.Samples}); !yield(step) {
				return
			}
		}
	}
}

func (p Plan) step(at Position, rank int) Step {
	epoch, first := at.Samples/p.Samples+1, at.Samples%p.Samples
	end := min(first+p.perStep, p.Samples)
	step := Step{Number: at.Step + 1, Epoch: epoch, EndsEpoch: end == p.Samples, Samples: end - first, Before: at.Samples}
	for pass := first; pass < end; pass += p.split.pass() {
		lo := pass + rank*p.split.batch
		step.Passes = append(step.Passes, p.samples(epoch, min(lo, end), min(lo+p.split.batch, end)))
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

// A split deals the places of a step out to ranks, a batch at a time. A rank's slots are its places, in order.
type split struct{ ranks, batch int }

func (s split) pass() int { return s.ranks * s.batch }

func (s split) place(rank, slot int) int { return slot/s.batch*s.pass() + rank*s.batch + slot%s.batch }

func (s split) slot(place int) (rank, slot int) {
	return place % s.pass() / s.batch, place/s.pass()*s.batch + place%s.batch
}

// Batches cuts so many samples into batches in order, deals those out to a group's ranks in turn, and yields this rank's.
func Batches(group comm.Group, samples, size int) iter.Seq[[]int] {
	return func(yield func([]int) bool) {
		inOrder := Plan{inOrder: true}
		for lo := group.Rank() * size; lo < samples; lo += group.Size() * size {
			if !yield(inOrder.samples(0, lo, min(lo+size, samples))) {
				return
			}
		}
	}
}

func ceilDiv(a, b int) int { return (a + b - 1) / b }
