package picture

import (
	"image"
	"math"
)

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

// resample draws on c the part of m that shows there once m is resized.
func (f filter) resample(c canvas, m image.Image, size image.Point) {
	bounds, shown, n := m.Bounds(), c.shown(size), planes(m, c.channels)
	columns := f.taps(bounds.Dx(), size.X, shown.Min.X, shown.Max.X)
	rows := f.taps(bounds.Dy(), size.Y, shown.Min.Y, shown.Max.Y)
	source := image.Rect(columns[0].first, rows[0].first, columns[len(columns)-1].end(), rows[len(rows)-1].end())

	// Each row of the source is resized across, and kept with its planes side by side.
	width := n * len(columns)
	narrowed, levels := make([]byte, source.Dy()*width), make([]byte, 3*len(columns))
	in, out := newLine(make([]byte, 3*source.Dx()), source.Dx()), newLine(levels, len(columns))
	for y := range source.Dy() {
		in.read(m, bounds.Min.Add(source.Min).Add(image.Pt(0, y)), n)
		across(&out, &in, columns)
		copy(narrowed[y*width:], levels[:width])
	}

	sums := make([]int32, width)
	for y, t := range rows {
		down(levels, narrowed[(t.first-source.Min.Y)*width:], t.weights, sums)
		c.draw(shown.Min.Add(image.Pt(0, y)), out[:n])
	}
}

// across resizes a line whose first pixel is the first tap's first. Taps are so short that three planes together
// take little longer than one, so it does all three even where only the first is in use.
func across(dst, src *line, taps []tap) {
	for x, t := range taps {
		at, n := t.first-taps[0].first, len(t.weights)
		r, g, b := weigh(t.weights, src[0][at:at+n], src[1][at:at+n], src[2][at:at+n])
		dst[0][x], dst[1][x], dst[2][x] = level(r), level(g), level(b)
	}
}

// weigh is not inlined, since the compiler would then keep its sums in memory.
//
//go:noinline
func weigh(weights []int32, red, green, blue []byte) (r, g, b int32) {
	red, green, blue = red[:len(weights)], green[:len(weights)], blue[:len(weights)]
	for i, weight := range weights {
		r += weight * int32(red[i])
		g += weight * int32(green[i])
		b += weight * int32(blue[i])
	}
	return r, g, b
}

// down makes one row from a row of src for each weight. Rows are as long as sums, which is scratch.
func down(dst, src []byte, weights, sums []int32) {
	clear(sums)
	for i, weight := range weights {
		for x, pixel := range src[i*len(sums):][:len(sums)] {
			sums[x] += weight * int32(pixel)
		}
	}
	for x, sum := range sums {
		dst[x] = level(sum)
	}
}

func level(sum int32) byte { return clip((sum + 1<<(precision-1)) >> precision) }

func clip(x int32) byte { return byte(min(max(x, 0), 255)) }
