package attack

import (
	"math"
	"math/rand/v2"
	"slices"
)

// The settings of Andriushchenko et al. 2020, "Square Attack", as Croce and Hein use it.
const (
	squareQueries = 5000
	firstShare    = 0.8 // of the image that a square covers
)

// halvings are the queries after which a square has half the area.
var halvings = []int{10, 50, 200, 500, 1000, 2000, 4000}

// Square is a random search. It changes one square of the image at a time, and keeps each change that raises the margin loss.
// It takes no gradients, so a model that masks those does not mislead it.
var Square = Attack{Name: "Square", BlackBox: true, queries: squareQueries, rounds: func(int) int { return 1 }, search: square}

func square(b Ball, t Target, _ int) search {
	return func(ask func(*query) bool) {
		s := squares{b, rand.New(rand.NewPCG(t.Noise.Bits(0), t.Noise.Bits(1)))}
		start, change := s.stripes, s.fill
		if b.Norm == L2 {
			start, change = s.tiles, s.shift
		}
		delta, kept, best := make([]float32, b.Len()), make([]float32, b.Len()), math.Inf(-1)
		q := &query{image: make([]float32, b.Len()), loss: margin(t.Label)}
		start(delta)
		for n := range squareQueries {
			for i, c := range t.Clean {
				q.image[i] = clamp(c+delta[i], c, b.Eps)
			}
			if !ask(q) {
				return
			}
			if q.value > best {
				best = q.value
				for i, c := range t.Clean {
					kept[i] = q.image[i] - c
				}
			}
			halved, _ := slices.BinarySearch(halvings, n)
			copy(delta, kept)
			change(delta, int(math.Round(math.Sqrt(math.Ldexp(firstShare, -halved)*float64(b.Height*b.Width)))))
		}
	}
}

// squares draws the changes to one image. Each has the whole length that the ball allows, since the best lie on its surface.
type squares struct {
	Ball
	*rand.Rand
}

func (s squares) sign() float32 { return float32(2*s.IntN(2) - 1) }

// window returns the places of a square in the first channel, row by row.
func (s squares) window(top, left, side int) []int {
	places := make([]int, 0, side*side)
	for y := range side {
		for x := range side {
			places = append(places, (top+y)*s.Width+left+x)
		}
	}
	return places
}

func (s squares) anyWindow(side int) []int {
	return s.window(s.IntN(s.Height-side+1), s.IntN(s.Width-side+1), side)
}

// stripes starts the max norm's search: each column of each channel goes up or down by eps.
func (s squares) stripes(delta []float32) {
	for channel := range slices.Chunk(delta, s.Height*s.Width) {
		for x := range s.Width {
			channel[x] = s.sign() * s.Eps
		}
		for row := range slices.Chunk(channel, s.Width) {
			copy(row, channel)
		}
	}
}

// fill sends each channel of a square up or down by eps.
func (s squares) fill(delta []float32, side int) {
	window := s.anyWindow(max(min(side, s.Height, s.Width), 1))
	for channel := range slices.Chunk(delta, s.Height*s.Width) {
		value := s.sign() * s.Eps
		for _, at := range window {
			channel[at] = value
		}
	}
}

// tiles starts the Euclidean search with a grid of bumps, five along the shorter side.
func (s squares) tiles(delta []float32) {
	side := max(min(s.Height, s.Width)/5, 2)
	for top := s.Height % side / 2; top+side <= s.Height; top += side {
		for left := s.Width % side / 2; left+side <= s.Width; left += side {
			bumps, window := s.bumps(side), s.window(top, left, side)
			for channel := range slices.Chunk(delta, s.Height*s.Width) {
				sign := s.sign()
				for i, at := range window {
					channel[at] = sign * bumps[i]
				}
			}
		}
	}
	resize(delta, float64(s.Eps))
}

// shift clears one square, and adds bumps to another. That gets the length of both, and what clamping to [0, 1] has left unused.
func (s squares) shift(delta []float32, side int) {
	side = min(max(side|1, 3), s.Height, s.Width)
	to, from, bumps := s.anyWindow(side), s.anyWindow(side), s.bumps(side)
	unused := max(math.Pow(float64(s.Eps), 2)-math.Pow(length(delta), 2), 0)
	patch := make([]float32, len(to))
	for channel := range slices.Chunk(delta, s.Height*s.Width) {
		for i, at := range to {
			patch[i] = channel[at]
		}
		spare := unused / float64(s.Channels)
		for _, at := range slices.Concat(to, from) {
			spare, channel[at] = spare+float64(channel[at])*float64(channel[at]), 0
		}
		resize(patch, 1)
		sign := s.sign()
		for i := range patch {
			patch[i] += sign * bumps[i]
		}
		resize(patch, math.Sqrt(spare))
		for i, at := range to {
			channel[at] = patch[i]
		}
	}
	resize(delta, float64(s.Eps))
}

// bumps returns a square of length 1, whose one half is a peak and the other a pit. The cut between them runs either way.
func (s squares) bumps(side int) []float32 {
	values, turned := make([]float32, side*side), s.IntN(2) == 0
	for half, rows := range [2]int{side / 2, side - side/2} {
		// Ring r around the middle has the height of the sum of 1/(k+1)² over the rings k from r outwards.
		heights := make([]float32, side/2+2)
		for r := side / 2; r >= 0; r-- {
			heights[r] = heights[r+1] + float32(1-2*half)/float32((r+1)*(r+1))
		}
		for y := range rows {
			for x := range side {
				row, column := half*(side/2)+y, x
				if turned {
					row, column = column, row
				}
				values[row*side+column] = heights[max(y-rows/2, rows/2-y, x-side/2, side/2-x)]
			}
		}
	}
	resize(values, 1)
	return values
}
