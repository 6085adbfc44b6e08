package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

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
