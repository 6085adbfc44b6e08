package lm

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
)

// A layer consumes its input: it frees x as soon as it has read it, so that no activation outlives its last use.
// Every function in this file but view does the same.
type layer func(r *run, x *ops.Tensor) *ops.Tensor

// chain feeds each layer's output to the next.
func chain(layers ...layer) layer {
	return func(r *run, x *ops.Tensor) *ops.Tensor {
		for _, next := range layers {
			x = next(r, x)
		}
		return x
	}
}

// view returns x again, for one of several layers to consume.
func view(x *ops.Tensor) *ops.Tensor { return x.Reshape(x.Shape()...) }

func then(x *ops.Tensor, op func(*ops.Tensor) *ops.Tensor) *ops.Tensor {
	defer x.Free()
	return op(x)
}

func reshaped(x *ops.Tensor, shape ...int) *ops.Tensor {
	defer x.Free()
	return x.Reshape(shape...)
}

func sum(x, y *ops.Tensor) *ops.Tensor {
	defer free(x, y)
	return x.Add(y)
}

func free(tensors ...*ops.Tensor) {
	for _, x := range tensors {
		x.Free()
	}
}

func cast(x *ops.Tensor, to device.DType) *ops.Tensor {
	defer x.Free()
	return x.Cast(to)
}
