package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// Rotary gives x [batch, seq, heads, dim] rotary positions, which count from 0. Values i and i + dim/2 of each
// head are turned by the angle float32(position·frequencies[i]), as Hugging Face's models do it. The dim/2
// frequencies are in radians per position, and are copied.
func (x *Tensor) Rotary(frequencies []float32) *Tensor {
	const name = "rotary"
	t := x.tape
	if !t.readyFloats(name, x) {
		return t.failed()
	}
	if len(x.shape) != 4 || x.shape[3] != 2*len(frequencies) {
		return t.failf(name, "input %v and frequencies [%d] are not [batch seq heads dim] and [dim/2]", x.shape, len(frequencies))
	}
	batch, seq, heads, frequencies := x.shape[0], x.shape[1], x.shape[2], slices.Clone(frequencies)
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: x.shape, DType: x.dtype,
		Forward: launch(func(c Call) compute.Rotary {
			return compute.Rotary{Y: c.Out, X: c.In[0], Frequencies: frequencies, Batch: batch, Seq: seq, Heads: heads}
		}),
		Rules: []Rule{{For: []int{0}, Run: launch(func(c Call) compute.Rotary {
			return compute.Rotary{Y: c.DIn[0], X: c.DOut, Frequencies: frequencies, Batch: batch, Seq: seq, Heads: heads, Back: true}
		})}},
	})
}
