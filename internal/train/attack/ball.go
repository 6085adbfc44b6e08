// Package attack looks for small changes to images that make a classifier wrong. [PGD] is what training uses, and [APGD],
// [TargetedAPGD] and [Square] are the stronger attacks that a score adds.
package attack

import (
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

// A Norm measures the change to an image.
type Norm string

// The norms, as the flag names them.
const (
	Linf Norm = "linf" // the greatest change to a value
	L2   Norm = "l2"   // the Euclidean length of the change
)

// A Ball is what an attack may make of an image: anything within Eps of it whose values lie in [0, 1].
// Its methods take one image.
type Ball struct {
	Norm Norm
	Eps  float32
	imageset.Shape
}

// draw sets delta to a random change of at most a radius.
func (b Ball) draw(delta []float32, radius float32, noise random.Stream) {
	if b.Norm != L2 {
		noise.Uniform(delta, 0, -radius, radius)
		return
	}
	var share [1]float32 // Uniform in the ball, nearly every draw would lie on its surface.
	noise.Uniform(share[:], len(delta), 0, 1)
	noise.Normal(delta, 0, 1)
	resize(delta, float64(share[0]*radius))
}

// ascend sets x to the point of the ball nearest to a step from another, of length alpha and in the direction that most raises
// a loss with the given gradient. What is not finite in the gradient gives no direction. Any of the three may be the same memory.
func (b Ball) ascend(x, from, grad, clean []float32, alpha float32) {
	if b.Norm != L2 {
		for i, c := range clean {
			x[i] = clamp(from[i]+alpha*cpu.FiniteSign(grad[i]), c, b.Eps)
		}
		return
	}
	factor := float64(alpha) / length(grad)
	for i := range clean {
		step := float32(factor * float64(grad[i]))
		if !finite(step) {
			step = 0
		}
		x[i] = from[i] + step
	}
	b.project(x, clean)
}

// project moves x into the ball.
func (b Ball) project(x, clean []float32) {
	if b.Norm == L2 {
		var squares float64
		for i, c := range clean {
			squares += float64(x[i]-c) * float64(x[i]-c)
		}
		if far := float32(math.Sqrt(squares)); far > b.Eps {
			for i, c := range clean {
				x[i] = c + (x[i]-c)*(b.Eps/far)
			}
		}
	}
	for i, c := range clean {
		x[i] = clamp(x[i], c, b.Eps) // No one value of a change is greater than its length.
	}
}

// clamp returns the value nearest x that is within eps of clean, and in [0, 1].
//
// It runs for every pixel of every step, where a branch would be mispredicted half the time. So it works on bits: as
// integers, positive floats keep their order, and negative ones are below zero.
func clamp(x, clean, eps float32) float32 {
	lo, hi := max(bits(clean-eps), 0), min(bits(clean+eps), bits(1))
	return math.Float32frombits(uint32(min(max(bits(x), lo), hi)))
}

func bits(x float32) int32 { return int32(math.Float32bits(x)) }

func finite(x float32) bool { return math.Abs(float64(x)) <= math.MaxFloat32 }

func length(v []float32) float64 {
	var squares float64
	for _, x := range v {
		squares += float64(x) * float64(x)
	}
	return math.Sqrt(squares)
}

// resize gives v a length, unless it is zero.
func resize(v []float32, to float64) {
	if now := length(v); now > 0 {
		for i := range v {
			v[i] = float32(float64(v[i]) * (to / now))
		}
	}
}
