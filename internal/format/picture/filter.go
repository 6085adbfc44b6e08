package picture

import "math"

// precision is the number of fractional bits in a weight. With PIL's number, its order of passes and its rounding
// to bytes after each, the results are PIL's, and the same on every processor.
const precision = 22

// A filter weighs a pixel by its distance, which counts up to support.
type filter struct {
	support float64
	weight  func(distance float64) float64
}

// The conversions to float64 in this file forbid fusing, which only some processors do.
var (
	triangle   = filter{1, func(x float64) float64 { return max(1-x, 0) }}
	catmullRom = filter{2, func(x float64) float64 {
		if x < 1 {
			return float64((float64(1.5*x)-2.5)*x*x) + 1
		}
		x = min(x, 2)
		return (float64((float64((x-5)*x)+8)*x) - 4) * -0.5
	}}
	filters = map[string]filter{"": triangle, "bilinear": triangle, "bicubic": catmullRom}
)

// A tap makes one resized pixel from a run of the picture's own, along one axis.
type tap struct {
	first   int
	weights []int32
}

func (t tap) end() int { return t.first + len(t.weights) }

// taps returns those for pixels lo to hi of an axis that is resized from one length to another. When it shrinks,
// the filter widens in proportion, which prevents aliasing.
func (f filter) taps(from, to, lo, hi int) []tap {
	scale := float64(from) / float64(to)
	spread := max(scale, 1)
	support := float64(f.support * spread)
	most := min(int(2*support)+2, from)
	taps, store := make([]tap, hi-lo), make([]int32, (hi-lo)*most)
	for i := range taps {
		centre := float64((float64(lo+i) + 0.5) * scale)
		first, end := max(int(centre-support+0.5), 0), min(int(centre+support+0.5), from)
		weight := func(x int) float64 { return f.weight(math.Abs((float64(x) - centre + 0.5) * (1 / spread))) }
		total := 0.0
		for x := first; x < end; x++ {
			total += weight(x)
		}
		taps[i] = tap{first, store[i*most:][:end-first]}
		for x := first; x < end; x++ {
			taps[i].weights[x-first] = int32(math.Round(weight(x) / total * (1 << precision)))
		}
	}
	return taps
}
