package cpu

import (
	"cmp"
	"fmt"
	"math"
	"unsafe"
)

// The formats of [Values]. They are plain ints because the generator loads only those, and it knows their numbers.
const (
	Float32 = iota
	BFloat16
	Float16
)

// Values are an operand of a normalisation's loops, which convert as they load and store so that 16-bit values cross
// the caches once. All of one call are in the same Format, which [Takes] must allow, and a result overlaps no other.
type Values struct {
	Bytes  []byte
	Format int
}

// vectorNorms says that the normalisations' loops are not their twins, which take only float32.
var vectorNorms bool

// Takes reports whether the loops take Values in a format, given the length of the runs that they would go along.
// The vector versions end a run with a vector that overlaps the one before, since AVX2 cannot mask 16-bit elements.
func Takes(format, run int) bool { return format == Float32 || vectorNorms && run >= lanes }

// forRun returns the chosen loop, or its twin if the runs are shorter than a vector.
func forRun[Loop any](run int, chosen, twin Loop) Loop {
	if run < lanes {
		return twin
	}
	return chosen
}

// Floats views float32 values.
func Floats(values []float32) Values {
	return Values{Bytes: unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(values))), 4*len(values))}
}

// shift is the logarithm of an element's size.
func (v Values) shift() uint {
	if v.Format == Float32 {
		return 2
	}
	return 1
}

// Len returns the number of elements.
func (v Values) Len() int { return len(v.Bytes) >> v.shift() }

// Slice returns elements lo up to hi.
func (v Values) Slice(lo, hi int) Values {
	return Values{v.Bytes[lo<<v.shift() : hi<<v.shift() : len(v.Bytes)], v.Format}
}

// At returns one element.
func (v Values) At(i int) float32 {
	element := unsafe.Pointer(&v.Bytes[i<<v.shift()])
	switch v.Format {
	case BFloat16:
		return math.Float32frombits(uint32(*(*uint16)(element)) << 16)
	case Float16:
		var wide [1]float32
		fromFloat16Go(wide[:], []uint16{*(*uint16)(element)})
		return wide[0]
	default:
		return *(*float32)(element)
	}
}

// floats is for the twins.
func (v Values) floats() []float32 {
	if v.Format != Float32 {
		panic("cpu: these loops take only float32")
	}
	return unsafe.Slice((*float32)(unsafe.Pointer(unsafe.SliceData(v.Bytes))), v.Len())
}

// check panics unless v has n elements, and the others are like it.
func (v Values) check(n int, others ...Values) {
	checkLengths(n, v.Len())
	for _, other := range others {
		if other.Format != v.Format || len(other.Bytes) != len(v.Bytes) {
			panic(fmt.Sprintf("cpu: an operand has %d elements of format %d, not %d of %d", other.Len(), other.Format, n, v.Format))
		}
	}
}

// momentsBlock is how many values are summed in float32 before the sum moves to float64.
const momentsBlock = 2048

// Moments returns the sum of x - center, and the sum of its squares.
func Moments(x []float32, center float32) (sum, squares float64) {
	for lo := 0; lo < len(x); lo += momentsBlock {
		s, q := moments(x[lo:min(lo+momentsBlock, len(x))], center)
		sum, squares = sum+float64(s), squares+float64(q)
	}
	return sum, squares
}

func momentsGo(x []float32, center float32) (sum, squares float32) {
	var s, q float64
	for _, v := range x {
		d := float64(v - center)
		s, q = s+d, q+d*d
	}
	return float32(s), float32(q)
}

// Channels describes values laid out as [Rows, len(Mean), Spatial], where each channel has statistics of its own.
// Its methods write c for the channel that a value is in, and d for x - Mean[c].
type Channels struct {
	Rows, Spatial int
	Mean          []float32
}

func (s Channels) size() int { return s.Rows * len(s.Mean) * s.Spatial }

// Run returns the length of the runs that the loops go along: a channel's values or, if it has only one, a row's.
func (s Channels) Run() int { return runOf(len(s.Mean), s.Spatial) }

func runOf(channels, spatial int) int {
	if spatial == 1 {
		return channels
	}
	return spatial
}

// each calls f on the place of each value of channel c.
func (s Channels) each(c int, f func(i int)) {
	for row := range s.Rows {
		lo := (row*len(s.Mean) + c) * s.Spatial
		for i := lo; i < lo+s.Spatial; i++ {
			f(i)
		}
	}
}

// Moments adds each channel's sum of d to sum, and of d*d to squares.
func (s Channels) Moments(sum, squares []float32, x Values) {
	checkLengths(len(s.Mean), len(sum), len(squares))
	x.check(s.size())
	forRun(s.Run(), channelMoments, channelMomentsGo)(s, sum, squares, x)
}

func channelMomentsGo(s Channels, sum, squares []float32, x Values) {
	in := x.floats()
	for c, mean := range s.Mean {
		var first, second float64
		s.each(c, func(i int) {
			d := float64(in[i] - mean)
			first, second = first+d, second+d*d
		})
		sum[c], squares[c] = sum[c]+float32(first), squares[c]+float32(second)
	}
}

// Normalize sets y to d*scale[c] + shift[c].
func (s Channels) Normalize(y, x Values, scale, shift []float32) {
	checkLengths(len(s.Mean), len(scale), len(shift))
	x.check(s.size(), y)
	forRun(s.Run(), channelNormalize, channelNormalizeGo)(s, y, x, scale, shift)
}

func channelNormalizeGo(s Channels, y, x Values, scale, shift []float32) {
	out, in := y.floats(), x.floats()
	for c, mean := range s.Mean {
		s.each(c, func(i int) { out[i] = (in[i]-mean)*scale[c] + shift[c] })
	}
}

// GradSums adds each channel's sum of dy to sum, and of dy*d to dot.
func (s Channels) GradSums(sum, dot []float32, dy, x Values) {
	checkLengths(len(s.Mean), len(sum), len(dot))
	x.check(s.size(), dy)
	forRun(s.Run(), channelGradSums, channelGradSumsGo)(s, sum, dot, dy, x)
}

func channelGradSumsGo(s Channels, sum, dot []float32, dy, x Values) {
	grad, in := dy.floats(), x.floats()
	for c, mean := range s.Mean {
		var first, second float64
		s.each(c, func(i int) { first, second = first+float64(grad[i]), second+float64(grad[i]*(in[i]-mean)) })
		sum[c], dot[c] = sum[c]+float32(first), dot[c]+float32(second)
	}
}

// InputGrad sets dx to dy*scale[c] - offset[c] - d*slope[c].
func (s Channels) InputGrad(dx, dy, x Values, scale, offset, slope []float32) {
	checkLengths(len(s.Mean), len(scale), len(offset), len(slope))
	x.check(s.size(), dx, dy)
	forRun(s.Run(), channelInputGrad, channelInputGradGo)(s, dx, dy, x, scale, offset, slope)
}

func channelInputGradGo(s Channels, dx, dy, x Values, scale, offset, slope []float32) {
	out, grad, in := dx.floats(), dy.floats(), x.floats()
	for c, mean := range s.Mean {
		s.each(c, func(i int) { out[i] = grad[i]*scale[c] - offset[c] - (in[i]-mean)*slope[c] })
	}
}

// Groups describes consecutive groups of one sample, which GroupNorm normalises each on its own. A group has Width
// channels of Spatial values, and Stats has its mean and then its invStd. The methods write g and c for the group and
// the channel that a value is in, and n for (x - mean) * invStd.
type Groups struct {
	Width, Spatial int
	Stats          []float32
}

// Run returns the length of the runs that the loops go along: a channel's values or, if it has only one, a group's.
func (s Groups) Run() int { return runOf(s.Width, s.Spatial) }

func (s Groups) channels() int { return len(s.Stats) / 2 * s.Width }

// each calls f on each channel, with the places of its values.
func (s Groups) each(f func(g, c, lo, hi int, mean, invStd float32)) {
	for g := range len(s.Stats) / 2 {
		for c := g * s.Width; c < (g+1)*s.Width; c++ {
			f(g, c, c*s.Spatial, (c+1)*s.Spatial, s.Stats[2*g], s.Stats[2*g+1])
		}
	}
}

// Normalize sets y to n*weight[c] + bias[c].
func (s Groups) Normalize(y, x Values, weight, bias []float32) {
	checkLengths(s.channels(), len(weight), len(bias))
	x.check(len(weight)*s.Spatial, y)
	forRun(s.Run(), normalize, normalizeGo)(s, y, x, weight, bias)
}

func normalizeGo(s Groups, y, x Values, weight, bias []float32) {
	out, in := y.floats(), x.floats()
	s.each(func(_, c, lo, hi int, mean, invStd float32) {
		for i := lo; i < hi; i++ {
			out[i] = (in[i]-mean)*(invStd*weight[c]) + bias[c]
		}
	})
}

// GradSums adds each channel's sum of dy*n to dweight, and of dy to dbias, unless that slice is empty. It sets two
// sums for each group: that of dy*n*weight[c], and then that of dy*weight[c].
func (s Groups) GradSums(sums, dweight, dbias []float32, dy, x Values, weight []float32) {
	checkLengths(len(s.Stats), len(sums))
	checkLengths(s.channels(), len(weight), cmp.Or(len(dweight), len(weight)), cmp.Or(len(dbias), len(weight)))
	x.check(len(weight)*s.Spatial, dy)
	forRun(s.Run(), gradSums, gradSumsGo)(s, sums, dweight, dbias, dy, x, weight)
}

func gradSumsGo(s Groups, sums, dweight, dbias []float32, dy, x Values, weight []float32) {
	grad, in := dy.floats(), x.floats()
	clear(sums)
	s.each(func(g, c, lo, hi int, mean, invStd float32) {
		var first, second float64
		for i := lo; i < hi; i++ {
			first, second = first+float64(grad[i]), second+float64(grad[i]*(in[i]-mean))
		}
		dot, sum := float32(second)*invStd, float32(first)
		if len(dweight) > 0 {
			dweight[c] += dot
		}
		if len(dbias) > 0 {
			dbias[c] += sum
		}
		sums[2*g], sums[2*g+1] = sums[2*g]+dot*weight[c], sums[2*g+1]+sum*weight[c]
	})
}

// InputGrad sets dx to (dy*weight[c] - n*means[2g] - means[2g+1]) * invStd, where means are GradSums' sums divided by
// the size of a group.
func (s Groups) InputGrad(dx, dy, x Values, weight, means []float32) {
	checkLengths(len(s.Stats), len(means))
	checkLengths(s.channels(), len(weight))
	x.check(len(weight)*s.Spatial, dx, dy)
	forRun(s.Run(), inputGrad, inputGradGo)(s, dx, dy, x, weight, means)
}

func inputGradGo(s Groups, dx, dy, x Values, weight, means []float32) {
	out, grad, in := dx.floats(), dy.floats(), x.floats()
	s.each(func(g, c, lo, hi int, mean, invStd float32) {
		for i := lo; i < hi; i++ {
			// The first product is rounded as GradSums rounds it, so in a group of one value they cancel exactly.
			out[i] = (float32(grad[i]*weight[c]) - means[2*g+1] - (in[i]-mean)*(invStd*means[2*g])) * invStd
		}
	})
}
