package picture

import "image"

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
