package cpu

// Adam8 holds the scalars of one step of AdamW with moments in blocks, as [FromMean8] and [FromVariance8] read them.
// Arithmetic bounds its speed, so the gradient's scale and the corrections for bias are folded into the other numbers:
//
//	g = clamp(grad, -Limit, Limit)
//	m = m*Beta1 + g*MeanGain
//	v = v*Beta2 + (g*RootGain)²
//	w = w*Shrink - StepSize*(m / (sqrt(v) + Eps))
//
// The last line has the moments before they are rounded. A step moves most of them by far less than half a code, so rounding to
// the nearest would leave them where they are for good. Dither, which is added first, makes the rounding right on average.
type Adam8 struct{ Limit, Beta1, Beta2, MeanGain, RootGain, Shrink, Eps, StepSize, Dither float32 }

// Dither returns that of a step. The multiples of the golden ratio fill an interval as evenly as any sequence can. It is a little
// narrower than a code, so that zero and a block's largest value keep theirs.
func Dither(step int) float32 {
	const golden = 0x9e3779b9
	return float32(int32(uint32(step)*golden)) * (0.4999 / (1 << 31))
}

// Update takes the step. If the last block is not full, the rest of it becomes zeros.
func (s Adam8) Update(master, grad []float32, mean, variance []byte) {
	checkLengths(len(master), len(grad))
	checkLengths((len(master)+Block-1)/Block*MomentBytes, len(mean), len(variance))
	blocks := len(master) / Block
	n, size := blocks*Block, blocks*MomentBytes
	adam8(s, master[:n], grad[:n], mean[:size], variance[:size])
	adam8Go(s, master[n:], grad[n:], mean[size:], variance[size:])
}

// adam8Go converts each product to float32, which forbids a compiler to fuse it with the next addition.
func adam8Go(s Adam8, master, grad []float32, mean, variance []byte) {
	for lo := 0; lo < len(master); lo, mean, variance = lo+Block, mean[MomentBytes:], variance[MomentBytes:] {
		var m, v [Block]float32
		meanScale, varianceScale := scaleOf(mean)*s.Beta1, scaleOf(variance)*scaleOf(variance)*s.Beta2
		for i := range min(Block, len(master)-lo) {
			g, signed, unsigned := clamp(grad[lo+i], s.Limit), float32(int8(mean[4+i])), float32(variance[4+i])
			m[i] = float32(signed*magnitude(signed)*meanScale) + float32(g*s.MeanGain)
			v[i] = float32(unsigned*unsigned*varianceScale) + float32((g*s.RootGain)*(g*s.RootGain))
			master[lo+i] = float32(master[lo+i]*s.Shrink) - float32(s.StepSize*(m[i]/(root(v[i])+s.Eps)))
		}
		toMean8(mean[:MomentBytes], m[:], s.Dither)
		toVariance8(variance[:MomentBytes], v[:], s.Dither)
	}
}
