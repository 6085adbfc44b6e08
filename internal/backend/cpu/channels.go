package cpu

var (
	channelMoments   = channelMomentsGo
	channelNormalize = channelNormalizeGo
	channelGradSums  = channelGradSumsGo
	channelInputGrad = channelInputGradGo
)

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
