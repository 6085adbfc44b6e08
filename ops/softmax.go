package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// LogSoftmax returns x - log(sum(exp(x))) along an axis, in float32. No finite x overflows, and -Inf masks a place.
func (x *Tensor) LogSoftmax(axis int) *Tensor {
	a, ok := x.axis("softmax", axis)
	if !ok {
		return x.tape.failed()
	}
	keepAxis := func(y *Tensor) *Tensor { return y.Reshape(a.replacedIn(x.shape, 1)...) }
	wide := x.Cast(device.Float32)
	shifted := wide.Detach().then(func(y *Tensor) *Tensor { return y.MaxAlong(axis) }).then(keepAxis).then(wide.Sub)
	wide.Free()
	defer shifted.Free()
	return shifted.Exp().then(func(y *Tensor) *Tensor { return y.SumAlong(axis) }).then((*Tensor).Log).then(keepAxis).then(shifted.Sub)
}

// Softmax returns exp(x) / sum(exp(x)) along an axis, in float32.
func (x *Tensor) Softmax(axis int) *Tensor { return x.LogSoftmax(axis).then((*Tensor).Exp) }

// KLDivergence takes x and y as logits [..., classes], and returns each sample's KL(softmax(x) ‖ softmax(y)) in float32.
// So x has the true distribution, such as a teacher's. Gradients flow to both, unless one is detached.
func (x *Tensor) KLDivergence(y *Tensor) *Tensor {
	const name = "KL divergence"
	if !x.tape.requireFloats(name, x, y) {
		return x.tape.failed()
	}
	if !slices.Equal(x.shape, y.shape) {
		return x.tape.failf(name, "shapes %v and %v differ", x.shape, y.shape)
	}
	logP := x.LogSoftmax(-1)
	p, logRatio := logP.Exp(), y.LogSoftmax(-1).then(logP.Sub)
	defer free(logP, p, logRatio)
	gate := mapOf(compute.MapGate) // A class that x rules out adds nothing, though its logarithm is infinite.
	possible := elementwise(name, []*Tensor{logRatio, p}, gate.forward(0, 1), gate.rule(0, 1))
	return possible.then(p.Mul).then(func(terms *Tensor) *Tensor { return terms.SumAlong(-1) })
}
