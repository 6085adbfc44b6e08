package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// ChannelShape describes values laid out as [Rows, Channels, Spatial]. With the channels last, Spatial is 1 and
// each pixel of each sample is a row.
type ChannelShape struct{ Rows, Channels, Spatial int }

// PerChannel returns the number of values in a channel.
func (s ChannelShape) PerChannel() int { return s.Rows * s.Spatial }

func (s ChannelShape) size() int { return s.PerChannel() * s.Channels }

// A channelTile is consecutive values: whole rows, or else whole channels of one row, or else a part of one channel.
type channelTile struct {
	values, channels span
	rows, spatial    int
}

// about returns the tile's loops, given a mean for each of the shape's channels.
func (t channelTile) about(mean []float32) cpu.Channels {
	return cpu.Channels{Rows: t.rows, Spatial: t.spatial, Mean: t.channels.of(mean)}
}

// A tiling cuts a ChannelShape into tiles, and those into pieces for threads.
type tiling struct {
	rows, channels, spatial cut
	pieces                  cut
	serial                  bool // the pieces run on the caller's thread, since the others have work of their own
}

func (s ChannelShape) tiling() tiling {
	// A tile's sums are kept in float32, so more rows or a longer part of a channel would cost accuracy.
	const mostValues, mostRows, longest = 32 << 10, 64, 4 << 10
	t := tiling{rows: cut{s.Rows, 1}, channels: cut{s.Channels, 1}, spatial: evenCut(s.Spatial, longest, 1)}
	if t.spatial.count() == 1 {
		t.channels = evenCut(s.Channels, mostValues/s.Spatial, 1)
		t.rows = evenCut(s.Rows, min(mostValues/max(s.Channels*s.Spatial, 1), mostRows), 1)
	}
	t.pieces = fewPieces(t.rows.count()*t.channels.count()*t.spatial.count(), t.rows.size*t.channels.size*t.spatial.size)
	return t
}

func (t tiling) tile(i int) channelTile {
	i, spatial := i/t.spatial.count(), t.spatial.piece(i%t.spatial.count())
	rows, channels := t.rows.piece(i/t.channels.count()), t.channels.piece(i%t.channels.count())
	lo := (rows.lo*t.channels.n+channels.lo)*t.spatial.n + spatial.lo
	return channelTile{span{lo, lo + rows.len()*channels.len()*spatial.len()}, channels, rows.len(), spatial.len()}
}

// each calls body, from several threads, on every tile. Those of one piece come in order.
func (t tiling) each(body func(w *workspace, piece int, tile channelTile)) {
	share := t.pieces
	if t.serial {
		share = uncut(share.n)
	}
	inParallel(share.n, share.size, func(w *workspace, lo, hi int) {
		for i := range w.indices(lo, hi) {
			body(w, i/t.pieces.size, t.tile(i))
		}
	})
}

// sum returns two sums for each channel, lent by shared. Add gets each tile with the sums of its channels.
func (t tiling) sum(shared *workspace, add func(w *workspace, tile channelTile, first, second []float32)) (first, second []float32) {
	channels := t.channels.n
	width := roundUp(2*channels, lineFloats)
	sums := shared.zeros(max(t.pieces.count(), 1) * width)
	t.each(func(w *workspace, piece int, tile channelTile) {
		// Rounding errors grow more slowly in a sum of partial sums.
		first, second := w.zeros(tile.channels.len()), w.zeros(tile.channels.len())
		add(w, tile, first, second)
		row := sums[piece*width:]
		cpu.Add(tile.channels.of(row), tile.channels.of(row), first)
		cpu.Add(tile.channels.of(row[channels:]), tile.channels.of(row[channels:]), second)
	})
	return addRows(sums, width)[:channels], sums[channels : 2*channels]
}

// addRows adds all rows of the given width to the first, and returns that.
func addRows(rows []float32, width int) []float32 {
	total := rows[:width]
	for lo := width; lo < len(rows); lo += width {
		cpu.Add(total, total, rows[lo:][:width])
	}
	return total
}

// parameter returns b's value for each of so many channels, or the given one if b is absent.
func (w *workspace) parameter(b device.Buffer, channels int, absent float32) []float32 {
	if b.Size() > 0 || channels == 0 {
		checkLen(channels, b)
		return w.input(b)
	}
	values := w.floats.take(channels)
	values[0] = absent
	replicate(values, 1)
	return values
}

// Each of these runs the method of cpu.Channels that it is named for over all the tiles.

func (t tiling) moments(shared *workspace, input device.Buffer, mean []float32) (sum, squares []float32) {
	return t.sum(shared, func(w *workspace, tile channelTile, sum, squares []float32) {
		loops := tile.about(mean)
		x, _, _ := stage(loops.Run(), input, device.Buffer{}, device.Buffer{})
		loops.Moments(sum, squares, x.input(w, tile.values))
	})
}

func (t tiling) normalize(output, input device.Buffer, mean, scale, shift []float32) {
	t.each(func(w *workspace, _ int, tile channelTile) {
		loops, c := tile.about(mean), tile.channels
		x, _, y := stage(loops.Run(), input, device.Buffer{}, output)
		y.write(w, tile.values, func(y cpu.Values) { loops.Normalize(y, x.input(w, tile.values), c.of(scale), c.of(shift)) })
	})
}

func (t tiling) gradSums(shared *workspace, outputGrad, input device.Buffer, mean []float32) (sum, dot []float32) {
	return t.sum(shared, func(w *workspace, tile channelTile, sum, dot []float32) {
		loops := tile.about(mean)
		x, dy, _ := stage(loops.Run(), input, outputGrad, device.Buffer{})
		loops.GradSums(sum, dot, dy.input(w, tile.values), x.input(w, tile.values))
	})
}

func (t tiling) inputGrad(inputGrad, outputGrad, input device.Buffer, mean, scale, offset, slope []float32) {
	t.each(func(w *workspace, _ int, tile channelTile) {
		loops, c := tile.about(mean), tile.channels
		x, dy, dx := stage(loops.Run(), input, outputGrad, inputGrad)
		dx.write(w, tile.values, func(dx cpu.Values) {
			loops.InputGrad(dx, dy.input(w, tile.values), x.input(w, tile.values), c.of(scale), c.of(offset), c.of(slope))
		})
	})
}

// A staged buffer goes to the loops of a normalisation: where it lies if they take it so, and otherwise as float32
// in a workspace.
type staged struct {
	buffer device.Buffer
	values cpu.Values
	direct bool
}

// stage prepares the operands of loops that go along runs of the given length. All but x may be absent.
func stage(run int, x, dy, result device.Buffer) (_, _, _ staged) {
	format := formatOf(x)
	alike := func(b device.Buffer) bool { return b.Size() == 0 || b.DType() == x.DType() }
	if !alike(dy) || !alike(result) || !cpu.Takes(format, run) {
		format = cpu.Float32
	}
	one := func(b device.Buffer) staged { return staged{b, valuesOf(b), formatOf(b) == format} }
	return one(x), one(dy), one(result)
}

func valuesOf(b device.Buffer) cpu.Values {
	return cpu.Values{Bytes: elements[byte](b), Format: formatOf(b)}
}

func formatOf(b device.Buffer) int {
	switch b.DType() {
	case device.BFloat16:
		return cpu.BFloat16
	case device.Float16:
		return cpu.Float16
	default:
		return cpu.Float32
	}
}

// input returns a part of the buffer, to be read only.
func (s *staged) input(w *workspace, part span) cpu.Values {
	if s.direct {
		return s.values.Slice(part.lo, part.hi)
	}
	return cpu.Floats(w.input(s.buffer.Slice(part.lo, part.hi)))
}

// write has compute overwrite a part of the buffer.
func (s *staged) write(w *workspace, part span, compute func(cpu.Values)) {
	if s.direct {
		compute(s.values.Slice(part.lo, part.hi))
		return
	}
	wide := w.floats.take(part.len())
	compute(cpu.Floats(wide))
	narrow(s.buffer.Slice(part.lo, part.hi), wide)
}

// fewPieces divides n runs of values among threads. There are few pieces, since each has its own sums of the
// parameters' gradients.
func fewPieces(n, values int) cut {
	const mostPieces, leastValues = 32, 32 << 10
	return evenCut(n, max(ceilDiv(n, mostPieces), ceilDiv(leastValues, max(values, 1))), 1)
}

// tooFar reports whether moments about a point at this distance from the mean have lost too much of the variance.
func tooFar(shift, variance float64) bool {
	const nearEnough = 2 // standard deviations
	return shift*shift > nearEnough*nearEnough*variance
}
