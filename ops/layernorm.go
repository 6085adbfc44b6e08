package ops

import "github.com/zeroshard/zeroshard/internal/backend/compute"

// LayerNorm brings each row of x [..., width] to (x - mean) / sqrt(variance + eps). It then multiplies by
// weight and adds bias, both [width], of which either may be nil. The statistics are float32, and the result
// has x's type.
func (x *Tensor) LayerNorm(weight, bias *Tensor, eps float32) *Tensor {
	return x.normalizeRows("layer norm", weight, bias, compute.GroupNorm{Eps: eps})
}

// RMSNorm brings each row of x [..., width] to x / sqrt(mean(x²) + eps), and multiplies by weight [width],
// which may be nil. The statistics are float32, and the result has x's type.
func (x *Tensor) RMSNorm(weight *Tensor, eps float32) *Tensor {
	return x.normalizeRows("rms norm", weight, nil, compute.GroupNorm{Eps: eps, Uncentered: true})
}

// normalizeRows takes each row for a sample with one group of channels.
func (x *Tensor) normalizeRows(name string, weight, bias *Tensor, k compute.GroupNorm) *Tensor {
	t := x.tape
	if !t.readyFloats(name, present(x, weight, bias)...) {
		return t.failed()
	}
	last := len(x.shape) - 1
	if last < 0 || x.shape[last] == 0 {
		return t.failf(name, "input %v is not [... width] with values in each row", x.shape)
	}
	k.Shape = compute.GroupNormShape{Batch: product(x.shape[:last]), Channels: x.shape[last], Spatial: 1, Groups: 1}
	return x.normalize(name, weight, bias, k)
}
