package attack

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// The settings of Croce and Hein 2020, "Reliable Evaluation of Adversarial Robustness with an Ensemble of Diverse
// Parameter-free Attacks".
const (
	apgdSteps   = 100
	apgdTargets = 9
	momentum    = 0.25
	mustRise    = 0.75 // the share of steps, or else the step size is halved
)

// APGD is PGD with momentum on the cross-entropy, with a step size that halves whenever progress stalls.
var APGD = Attack{
	Name: "APGD-CE", queries: 1 + apgdSteps, rounds: func(int) int { return 1 },
	search: func(b Ball, t Target, _ int) search { return apgd(b, t.Clean, crossEntropy(t.Label), t.Noise.Split(0)) },
}

// TargetedAPGD aims APGD at each of the likeliest wrong classes in turn, with the DLR loss.
var TargetedAPGD = Attack{
	Name: "APGD-T", queries: 1 + apgdSteps, rounds: func(classes int) int { return min(apgdTargets, classes-1) },
	search: func(b Ball, t Target, round int) search {
		target := greatest(t.Logits, round+2)[round+1] // The first is the label.
		return apgd(b, t.Clean, targetedDLR(t.Label, target), t.Noise.Split(uint64(1+round)))
	},
}

func apgd(b Ball, clean []float32, loss loss, noise random.Stream) search {
	return func(ask func(*query) bool) {
		x, next := make([]float32, len(clean)), make([]float32, len(clean))
		b.draw(x, b.Eps, noise)
		if b.Norm == L2 {
			resize(x, float64(b.Eps))
		}
		for i, c := range clean {
			x[i] += c
		}
		b.project(x, clean)
		q := &query{image: x, loss: loss}
		if !ask(q) {
			return
		}

		before, best := slices.Clone(x), query{image: slices.Clone(x), value: q.value, grad: slices.Clone(q.grad)}
		size, pace := 2*b.Eps, newPace(q.value)
		for step := range apgdSteps {
			b.ascend(next, x, q.grad, clean, size)
			if step > 0 {
				for i, now := range x {
					next[i] = now + (1-momentum)*(next[i]-now) + momentum*(now-before[i])
				}
				b.project(next, clean)
			}
			before, x, next = x, next, before
			last := q.value
			if q.image = x; !ask(q) {
				return
			}
			if q.value > best.value {
				best.value = q.value
				copy(best.image, x)
				copy(best.grad, q.grad)
			}
			if pace.stalls(q.value > last, best.value) {
				size, q.grad = size/2, best.grad
				copy(x, best.image)
			}
		}
	}
}

// A pace judges a search at checkpoints, which come ever closer together.
type pace struct {
	interval     int
	steps, rises int     // since the last checkpoint
	best         float64 // the loss at that one
	stalled      bool    // at that one
}

func newPace(loss float64) pace {
	return pace{interval: apgdSteps * 22 / 100, best: loss, stalled: true}
}

// stalls takes note of a step, and reports whether the step size should now be halved: too few steps have raised the loss,
// or a size that was left alone last time has found nothing better.
func (p *pace) stalls(rose bool, best float64) bool {
	if p.steps++; rose {
		p.rises++
	}
	if p.steps < p.interval {
		return false
	}
	stalled := float64(p.rises) < mustRise*float64(p.steps) || !p.stalled && best <= p.best
	*p = pace{interval: max(p.interval-apgdSteps*3/100, apgdSteps*6/100), best: best, stalled: stalled}
	return stalled
}
