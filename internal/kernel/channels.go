package kernel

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
func (s Channels) Moments(sum, squares, x []float32) {
	checkLengths(len(s.Mean), len(sum), len(squares))
	checkLengths(s.size(), len(x))
	channelMoments(s, sum, squares, x)
}

func channelMomentsGo(s Channels, sum, squares, x []float32) {
	for c, mean := range s.Mean {
		var first, second float64
		s.each(c, func(i int) {
			d := float64(x[i] - mean)
			first, second = first+d, second+d*d
		})
		sum[c], squares[c] = sum[c]+float32(first), squares[c]+float32(second)
	}
}

// Normalize sets y to d*scale[c] + shift[c].
func (s Channels) Normalize(y, x, scale, shift []float32) {
	checkLengths(len(s.Mean), len(scale), len(shift))
	checkLengths(s.size(), len(y), len(x))
	channelNormalize(s, y, x, scale, shift)
}

func channelNormalizeGo(s Channels, y, x, scale, shift []float32) {
	for c, mean := range s.Mean {
		s.each(c, func(i int) { y[i] = (x[i]-mean)*scale[c] + shift[c] })
	}
}

// GradSums adds each channel's sum of dy to sum, and of dy*d to dot.
func (s Channels) GradSums(sum, dot, dy, x []float32) {
	checkLengths(len(s.Mean), len(sum), len(dot))
	checkLengths(s.size(), len(dy), len(x))
	channelGradSums(s, sum, dot, dy, x)
}

func channelGradSumsGo(s Channels, sum, dot, dy, x []float32) {
	for c, mean := range s.Mean {
		var first, second float64
		s.each(c, func(i int) { first, second = first+float64(dy[i]), second+float64(dy[i]*(x[i]-mean)) })
		sum[c], dot[c] = sum[c]+float32(first), dot[c]+float32(second)
	}
}

// InputGrad sets dx to dy*scale[c] - offset[c] - d*slope[c].
func (s Channels) InputGrad(dx, dy, x, scale, offset, slope []float32) {
	checkLengths(len(s.Mean), len(scale), len(offset), len(slope))
	checkLengths(s.size(), len(dx), len(dy), len(x))
	channelInputGrad(s, dx, dy, x, scale, offset, slope)
}

func channelInputGradGo(s Channels, dx, dy, x, scale, offset, slope []float32) {
	for c, mean := range s.Mean {
		s.each(c, func(i int) { dx[i] = dy[i]*scale[c] - offset[c] - (x[i]-mean)*slope[c] })
	}
}
