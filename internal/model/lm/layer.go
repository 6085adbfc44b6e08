package lm

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/ops"
)

// The functions in this file consume their input: they free it as soon as they have read it.

func then(x *ops.Tensor, op func(*ops.Tensor) *ops.Tensor) *ops.Tensor {
	defer x.Free()
	return op(x)
}

func reshaped(x *ops.Tensor, shape ...int) *ops.Tensor {
	defer x.Free()
	return x.Reshape(shape...)
}

func takeRows(x *ops.Tensor, rows []int32) *ops.Tensor {
	defer x.Free()
	return x.TakeRows(rows)
}

func free(tensors ...*ops.Tensor) {
	for _, x := range tensors {
		x.Free()
	}
}

// onGradient consumes x and returns the same values. When their gradient passes on its way back, it is shown to edit.
func onGradient(x *ops.Tensor, name string, edit func(on device.Device, grad device.Buffer)) *ops.Tensor {
	defer x.Free()
	return x.Tape().Apply(ops.Op{
		Name: name, Inputs: []*ops.Tensor{x}, Shape: x.Shape(), DType: x.DType(),
		Rules: []ops.Rule{{For: []int{0}, Run: func(c ops.Call) error {
			compute.Launch(c.Device, compute.Convert{Dst: c.DIn[0], Src: c.DOut})
			edit(c.Device, c.DIn[0])
			return nil
		}}},
	})
}

// withoutPadGradient is the padding_idx of PyTorch's embedding: a lookup of that token gives its row no gradient.
// It matters where that token also ends documents, and so occurs within the text.
func withoutPadGradient(embedded *ops.Tensor, tokens []int32, pad int32) *ops.Tensor {
	if !slices.Contains(tokens, pad) {
		return embedded
	}
	width := embedded.Len() / len(tokens)
	var starts []int
	for i, token := range tokens {
		if token == pad {
			starts = append(starts, i*width)
		}
	}
	return onGradient(embedded, "padding", func(on device.Device, grad device.Buffer) {
		for _, start := range starts {
			compute.Launch(on, compute.Fill{Dst: grad.Slice(start, start+width)})
		}
	})
}

// heldForBackward consumes x and returns the same values, which stay resident until backward is done with them. The
// caller does not free them.
func heldForBackward(x *ops.Tensor) (held *ops.Tensor) {
	held = onGradient(x, "hold", func(device.Device, device.Buffer) { held.Free() })
	return held
}
