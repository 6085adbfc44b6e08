package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// A digest is all that a sample's cross-entropy needs to know of some of its logits. These are the places
// of its float32 values.
const (
	digestShift  = iota // the greatest logit, kept apart because a sum would lose a small logarithm beside it
	digestOthers        // the sum of exp(logit - shift), less the label's term, which would swamp a small loss
	digestLabel         // the label's logit, or -Inf if it is not among these

	// DigestLen is the number of values in a digest.
	DigestLen
)

// Digest sets each row of Digests to the digest of a row of Logits, which are those of the classes from First on.
// Labels is int32.
type Digest struct {
	Digests, Logits, Labels device.Buffer
	First                   int
}

// Run implements driver.Kernel.
func (k Digest) Run() {
	labels := elements[int32](k.Labels)
	rowOperands{dst: k.Digests, a: k.Logits}.each(len(labels), func(w *workspace, first int, digests, logits, _, _ []float32) {
		classes, scratch := k.Logits.Len()/len(labels), w.floats.take(shortRun)
		for i := range len(digests) / DigestLen {
			row, d := logits[i*classes:][:classes], digests[i*DigestLen:]
			shift, label := cpu.Greatest(row), int(labels[first+i])-k.First
			at := span{label, label + 1}.within(classes)
			d[digestShift], d[digestLabel] = shift, float32(math.Inf(-1))
			d[digestOthers] = float32(sumExp(row[:at.lo], shift, scratch) + sumExp(row[at.hi:], shift, scratch))
			copy(d[digestLabel:], at.of(row))
		}
	})
}

// sumExp returns the sum of exp(x - shift).
func sumExp(x []float32, shift float32, scratch []float32) (sum float64) {
	for len(x) > 0 {
		n := min(len(x), len(scratch))
		sum, x = sum+float64(cpu.Exp(scratch[:n], x[:n], shift, 1)), x[n:]
	}
	return sum
}

// DigestGrad sets DLogits to the gradient of a Digest. No loss depends on the shift, so that counts as a constant.
type DigestGrad struct {
	DLogits, DDigests, Digests, Logits, Labels device.Buffer
	First                                      int
}

// Run implements driver.Kernel.
func (k DigestGrad) Run() {
	labels := elements[int32](k.Labels)
	rowOperands{k.DLogits, k.Logits, k.Digests, k.DDigests}.each(len(labels), func(_ *workspace, first int, dlogits, logits, digests, grads []float32) {
		classes := k.Logits.Len() / len(labels)
		for i := range len(digests) / DigestLen {
			row, d, grad := span{i * classes, (i + 1) * classes}, digests[i*DigestLen:], grads[i*DigestLen:]
			cpu.Exp(row.of(dlogits), row.of(logits), d[digestShift], grad[digestOthers])
			if label := int(labels[first+i]) - k.First; label >= 0 && label < classes {
				dlogits[row.lo+label] = grad[digestLabel]
			}
		}
	})
}

// CrossEntropy sets each element of the float32 Loss to -log softmax(logits)[label], from digests that cover
// each class once.
type CrossEntropy struct {
	Loss    device.Buffer
	Digests []device.Buffer
}

// Run implements driver.Kernel.
func (k CrossEntropy) Run() {
	loss := floats(k.Loss)
	eachSample(len(loss), k.Digests, func(i int, s softmax) {
		loss[i] = float32(s.shift - s.label + math.Log1p(s.others+math.Expm1(s.label-s.shift)))
	})
}

// CrossEntropyGrad sets those of DDigests that are present to the gradients of a CrossEntropy.
type CrossEntropyGrad struct {
	DDigests, Digests []device.Buffer
	DLoss             device.Buffer
}

// Run implements driver.Kernel.
func (k CrossEntropyGrad) Run() {
	dloss := floats(k.DLoss)
	eachSample(len(dloss), k.Digests, func(i int, s softmax) {
		share := float64(dloss[i]) / (s.others + math.Exp(s.label-s.shift))
		s.spread(i, k.DDigests, k.Digests, share, float32(-share*s.others))
	})
}

// A softmax is the digest of all of a sample's logits.
type softmax struct{ shift, others, label float64 }

// spread passes the gradients of s's others and label on to sample i of the digests that s was merged from.
func (s softmax) spread(i int, ddigests, digests []device.Buffer, dothers float64, dlabel float32) {
	for j, b := range ddigests {
		if b.Size() > 0 {
			grad, shift := floats(b)[i*DigestLen:], float64(floats(digests[j])[i*DigestLen+digestShift])
			grad[digestShift], grad[digestLabel] = 0, dlabel
			grad[digestOthers] = float32(dothers * math.Exp(shift-s.shift))
		}
	}
}

// eachSample calls body, from several threads, with each sample's digests merged.
func eachSample(samples int, digests []device.Buffer, body func(i int, s softmax)) {
	checkLen(samples*DigestLen, digests...)
	inParallel(samples, ceilDiv(shortRun, len(digests)), func(_ *workspace, lo, hi int) {
		for i := lo; i < hi; i++ {
			s := softmax{shift: math.Inf(-1), label: math.Inf(-1)}
			for _, b := range digests {
				d := floats(b)[i*DigestLen:]
				s.shift, s.label = max(s.shift, float64(d[digestShift])), max(s.label, float64(d[digestLabel]))
			}
			for _, b := range digests {
				d := floats(b)[i*DigestLen:]
				s.others += float64(d[digestOthers]) * math.Exp(float64(d[digestShift])-s.shift)
			}
			body(i, s)
		}
	})
}

// MergeDigests sets Merged to the digests of all the logits that Digests cover. All are float32.
type MergeDigests struct {
	Merged  device.Buffer
	Digests []device.Buffer
}

// Run implements driver.Kernel.
func (k MergeDigests) Run() {
	merged := floats(k.Merged)
	eachSample(len(merged)/DigestLen, k.Digests, func(i int, s softmax) {
		d := merged[i*DigestLen:]
		d[digestShift], d[digestOthers], d[digestLabel] = float32(s.shift), float32(s.others), float32(s.label)
	})
}

// MergeDigestsGrad sets those of DDigests that are present to the gradients of a MergeDigests.
type MergeDigestsGrad struct {
	DDigests, Digests []device.Buffer
	DMerged           device.Buffer
}

// Run implements driver.Kernel.
func (k MergeDigestsGrad) Run() {
	dmerged := floats(k.DMerged)
	eachSample(len(dmerged)/DigestLen, k.Digests, func(i int, s softmax) {
		s.spread(i, k.DDigests, k.Digests, float64(dmerged[i*DigestLen+digestOthers]), dmerged[i*DigestLen+digestLabel])
	})
}

// A Margin says how cosines become logits: all are multiplied by Scale, and before that a sample's own class has
// Angle added to its angle and Cosine taken from its cosine.
type Margin struct{ Scale, Angle, Cosine float32 }

// own returns the logit of a sample's own class, and its derivative.
func (m Margin) own(cosine float32) (logit, slope float32) {
	cos, angle := float64(cosine), float64(m.Angle)
	sinM, cosM := math.Sincos(angle)
	var value, derivative float64
	switch {
	case cos <= -cosM: // past half a turn the cosine would rise again, and reward a sample for moving away
		value, derivative = cos-angle*sinM, 1
	case cos >= 1: // the angle has a corner here, with no derivative
		value, derivative = cos*cosM, cosM
	default:
		sin := math.Sqrt(1 - cos*cos)
		value, derivative = cos*cosM-sin*sinM, cosM+sinM*cos/sin
	}
	return m.Scale * (float32(value) - m.Cosine), m.Scale * float32(derivative)
}

// MarginLogits sets each row of Logits from a row of Cosines, which are those of the classes from First on. Where the
// int32 Labels names one of these, it sets that sample's element of the float32 Slopes to the logit's derivative.
type MarginLogits struct {
	Logits, Slopes, Cosines, Labels device.Buffer
	First                           int
	Margin
}

// Run implements driver.Kernel.
func (k MarginLogits) Run() {
	slopes := floats(k.Slopes)
	scaleButOwn(k.Logits, k.Cosines, k.Labels, k.First, k.Scale, func(sample int, cosine float32) (logit float32) {
		logit, slopes[sample] = k.own(cosine)
		return logit
	})
}

// MarginLogitsGrad sets DCosines to the gradient of a MarginLogits.
type MarginLogitsGrad struct {
	DCosines, DLogits, Slopes, Labels device.Buffer
	First                             int
	Scale                             float32
}

// Run implements driver.Kernel.
func (k MarginLogitsGrad) Run() {
	slopes := floats(k.Slopes)
	scaleButOwn(k.DCosines, k.DLogits, k.Labels, k.First, k.Scale, func(sample int, grad float32) float32 {
		return grad * slopes[sample]
	})
}

// scaleButOwn sets dst to src * scale, except at each sample's own class, where it takes what own makes of src.
func scaleButOwn(dst, src, labels device.Buffer, firstClass int, scale float32, own func(sample int, v float32) float32) {
	checkLen(src.Len(), dst)
	if src.Len() == 0 {
		return
	}
	targets := elements[int32](labels)
	classes := src.Len() / len(targets)
	rowOperands{dst: dst, a: src}.each(len(targets), func(_ *workspace, first int, dst, src, _, _ []float32) {
		cpu.Scale(dst, src, scale)
		for i := range len(src) / classes {
			if label := int(targets[first+i]) - firstClass; label >= 0 && label < classes {
				dst[i*classes+label] = own(first+i, src[i*classes+label])
			}
		}
	})
}
