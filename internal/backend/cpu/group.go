package cpu

import "cmp"

var (
	normalize = normalizeGo
	gradSums  = gradSumsGo
	inputGrad = inputGradGo
)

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
