// Package attack looks for the change to an image, within eps in every pixel, that most raises a model's loss.
package attack

import (
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

// An Attack is projected gradient ascent in the max norm. Each of its steps is
//
//	x = clamp(x + Alpha·sign(∇loss), clean − Eps, clean + Eps), then clamped to [0, 1]
//
// FGSM is one step, and with none the images stay where they start.
type Attack struct {
	Eps, Alpha float32
	Steps      int
}

// PGD returns the attack that models are scored under: steps of a quarter of eps.
func PGD(eps float64, steps int) Attack { return Attack{float32(eps), float32(eps / 4), steps} }

// A Gradient sets grad to the gradient of the loss at images, times any positive factor. The two are the same memory,
// which spares a copy of the batch, so it must have read the images before it writes.
type Gradient func(grad, images []float32) error

// A Perturbation is the state of an attack on a batch. The zero value starts at the clean images; after that,
// each place in the batch starts with the change that its previous image ended with, unless reset.
type Perturbation struct {
	// Images holds what the last Run found.
	Images []float32
	delta  []float32
}

// Zero makes the next Run start at the clean images.
func (p *Perturbation) Zero() { clear(p.delta) }

// Delta returns the changes that the next Run starts with, one place of the batch after another. It is shorter than the
// batch where places start at the clean images.
func (p *Perturbation) Delta() []float32 { return p.delta }

// StartWith makes delta, which it keeps, the changes that the next Run starts with.
func (p *Perturbation) StartWith(delta []float32) { p.delta = delta }

// Randomize makes the next Run on batch start anywhere within eps. An image's start depends on the stream and on
// its index in its set, and not on the batch it is in.
func (p *Perturbation) Randomize(batch *imageset.Batch, eps float32, noise random.Stream) {
	size := batch.Shape.Len()
	delta := extend(&p.delta, len(batch.Images))
	for i, index := range batch.Indices {
		noise.Split(uint64(index)).Uniform(delta[i*size:][:size], 0, -eps, eps)
	}
}

// Run attacks clean images, whose values lie in [0, 1].
//
// The model sees the start clamped to [0, 1], but the first step is taken from the start itself. From the clamped one,
// FGSM would leave every black pixel at exactly 0 or Eps, and so lose the randomness that guards it against overfitting.
func (p *Perturbation) Run(a Attack, clean []float32, gradient Gradient) error {
	n := len(clean)
	p.Images = extend(&p.Images, n)
	images, delta := p.Images, extend(&p.delta, n)
	from := delta // until the end, its memory holds where the next step starts
	for i, x := range clean {
		from[i] += x
		images[i] = project(from[i], x, a.Eps)
	}
	for range a.Steps {
		grad := images
		if err := gradient(grad, images); err != nil {
			return err
		}
		for i, x := range clean {
			next := project(from[i]+a.Alpha*cpu.FiniteSign(grad[i]), x, a.Eps)
			from[i], images[i] = next, next
		}
	}
	for i, x := range clean {
		delta[i] = images[i] - x
	}
	return nil
}

// extend returns the first n values of *s, which grows by zeros if it must.
func extend(s *[]float32, n int) []float32 {
	*s = append(*s, make([]float32, max(0, n-len(*s)))...)
	return (*s)[:n]
}

func bits(x float32) int32 { return int32(math.Float32bits(x)) }

// project returns the value nearest x that is within eps of clean, and in [0, 1].
//
// It runs for every pixel of every step, where a branch would be mispredicted half the time. So it works on bits: as
// integers, positive floats keep their order, and negative ones are below zero.
func project(x, clean, eps float32) float32 {
	lo, hi := max(bits(clean-eps), 0), min(bits(clean+eps), bits(1))
	return math.Float32frombits(uint32(min(max(bits(x), lo), hi)))
}
