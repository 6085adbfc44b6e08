package attack

import (
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

// PGD is projected gradient ascent. In the max norm, each of its steps is
//
//	x = clamp(x + Alpha·sign(∇loss), clean − Eps, clean + Eps), then clamped to [0, 1]
//
// FGSM is one step, and with none the images stay where they start.
type PGD struct {
	Ball
	Alpha float32
	Steps int
	// Noise is the radius of the random start.
	Noise float32
	// Resumes starts each place of a batch with the change that its previous image ended with, instead.
	Resumes bool
}

// Standard returns the PGD that models are scored under: steps of a quarter of eps, from anywhere in the ball.
func Standard(b Ball, steps int) PGD {
	return PGD{Ball: b, Alpha: b.Eps / 4, Steps: steps, Noise: b.Eps}
}

// NFGSM returns one step from noise in twice eps, with no projection (de Jorge et al. 2022, "Make Some Noise").
func NFGSM(b Ball, alpha float32) PGD {
	return PGD{Ball: Ball{b.Norm, float32(math.Inf(1)), b.Shape}, Alpha: alpha, Steps: 1, Noise: 2 * b.Eps}
}

// Scaled returns the same attack at a share of its size.
func (a PGD) Scaled(share float32) PGD {
	a.Eps, a.Alpha, a.Noise = share*a.Eps, share*a.Alpha, share*a.Noise
	return a
}

// A Gradient replaces images with the gradient of the loss there, times any positive factor.
type Gradient func(images []float32) error

// A Perturbation is the state of PGD on a batch, and keeps its memory for the next. The zero value is ready to Run.
type Perturbation struct {
	// Images holds what the last Run found.
	Images []float32
	// Delta holds the changes that an attack which Resumes starts with, one place of the batch after another. Places beyond
	// its end start at their clean images.
	Delta []float32
}

// Run attacks a batch. An image's random start depends on the noise and on its index in its set, and not on the batch it is in.
//
// The model sees the start projected, but the first step is taken from the start itself. From the projected one, FGSM would
// leave every black pixel at exactly 0 or Eps, and so lose the randomness that guards it against overfitting.
func (p *Perturbation) Run(a PGD, batch *imageset.Batch, noise random.Stream, gradient Gradient) error {
	p.Images = extend(&p.Images, len(batch.Images))
	delta, size := extend(&p.Delta, len(batch.Images)), a.Len()
	image := func(values []float32, i int) []float32 { return values[i*size:][:size] }
	for i, index := range batch.Indices {
		x, from, clean := image(p.Images, i), image(delta, i), image(batch.Images, i) // Until the end, delta holds where the next step starts.
		if !a.Resumes {
			a.draw(from, a.Noise, noise.Split(uint64(index)))
		}
		for j, c := range clean {
			from[j] += c
		}
		copy(x, from)
		a.project(x, clean)
	}
	for range a.Steps {
		if err := gradient(p.Images); err != nil {
			return err
		}
		for i := range batch.Indices {
			a.ascend(image(p.Images, i), image(delta, i), image(p.Images, i), image(batch.Images, i), a.Alpha)
		}
		copy(delta, p.Images)
	}
	for i, c := range batch.Images {
		delta[i] = p.Images[i] - c
	}
	return nil
}

// extend returns the first n values of *s, which grows by zeros if it must.
func extend(s *[]float32, n int) []float32 {
	*s = append(*s, make([]float32, max(0, n-len(*s)))...)
	return (*s)[:n]
}
