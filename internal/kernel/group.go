package kernel

var (
	normalize = normalizeGo
	gradSums  = gradSumsGo
	inputGrad = inputGradGo
)

// A Group is the values that GroupNorm normalises together: a row of Spatial values for each weight.
// Its methods write n for (x - Mean) * InvStd, and c for the row that a value is in.
type Group struct {
	Spatial      int
	Mean, InvStd float32
}

// Normalize sets y to n*weight[c] + bias[c].
func (g Group) Normalize(y, x, weight, bias []float32) {
	checkLengths(len(weight), len(bias))
	checkLengths(len(weight)*g.Spatial, len(y), len(x))
	normalize(g, y, x, weight, bias)
}

func normalizeGo(g Group, y, x, weight, bias []float32) {
	for c, w := range weight {
		for i := c * g.Spatial; i < (c+1)*g.Spatial; i++ {
			y[i] = (x[i]-g.Mean)*(g.InvStd*w) + bias[c]
		}
	}
}

// GradSums adds each row's sum of dy*n to dweight, and of dy to dbias. It returns the sums over the whole
// group of dy*n*weight[c] and of dy*weight[c].
func (g Group) GradSums(dweight, dbias, dy, x, weight []float32) (dot, sum float32) {
	checkLengths(len(weight), len(dweight), len(dbias))
	checkLengths(len(weight)*g.Spatial, len(dy), len(x))
	return gradSums(g, dweight, dbias, dy, x, weight)
}

func gradSumsGo(g Group, dweight, dbias, dy, x, weight []float32) (dot, sum float32) {
	for c, w := range weight {
		var d, s float64
		for i := c * g.Spatial; i < (c+1)*g.Spatial; i++ {
			d, s = d+float64(dy[i]*(x[i]-g.Mean)), s+float64(dy[i])
		}
		rowDot, rowSum := float32(d)*g.InvStd, float32(s)
		dweight[c], dbias[c] = dweight[c]+rowDot, dbias[c]+rowSum
		dot, sum = dot+rowDot*w, sum+rowSum*w
	}
	return dot, sum
}

// InputGrad sets dx to (dy*weight[c] - n*dot - sum) * InvStd, where dot and sum are what GradSums
// returned, divided by the size of the group.
func (g Group) InputGrad(dx, dy, x, weight []float32, dot, sum float32) {
	checkLengths(len(weight)*g.Spatial, len(dx), len(dy), len(x))
	inputGrad(g, dx, dy, x, weight, dot*g.InvStd, sum)
}

func inputGradGo(g Group, dx, dy, x, weight []float32, slope, offset float32) {
	for c, w := range weight {
		for i := c * g.Spatial; i < (c+1)*g.Spatial; i++ {
			dx[i] = (float32(dy[i]*w) - offset - (x[i]-g.Mean)*slope) * g.InvStd
		}
	}
}
