package main

import (
	"context"
	"math"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/ops"
)

// A normJob times a normalisation's forward and backward, with the channels first.
type normJob struct {
	Shape  []int
	Groups int // 0 for BatchNorm
	DType  string
	Device string // cpu or cuda
	Rounds int    // that are timed together
}

var dtypes = map[string]device.DType{"float32": device.Float32, "bfloat16": device.BFloat16}

func (j *normJob) run(ctx context.Context) {
	on := device.CPU()
	if j.Device == "cuda" {
		gpu := must(cuda.Open(0))
		defer gpu.Close()
		on = gpu.Device()
	}
	cache := ops.NewCache(on)
	defer cache.Close()
	tape := ops.NewTape(ctx, ops.Options{Device: on, Allocator: cache.Allocator()})
	defer tape.Close()
	dtype, channels := dtypes[j.DType], j.Shape[1]
	leaves := []*ops.Tensor{j.fill(tape, 10007).Watch(), tape.Full(dtype, 1, channels).Watch(), tape.Full(dtype, 0, channels).Watch()}
	grad := j.fill(tape, 10009)
	serve(func() figures {
		start, norm := time.Now(), 0.0
		for i := range j.Rounds {
			norm = j.round(leaves, grad, i == j.Rounds-1)
		}
		return figures{"seconds": time.Since(start).Seconds() / float64(j.Rounds), "norm": norm}
	})
}

// fill returns a tensor of the job's shape and type. A period that is prime gives each group and channel values of its own.
func (j *normJob) fill(tape *ops.Tape, period int) *ops.Tensor {
	n := 1
	for _, size := range j.Shape {
		n *= size
	}
	values := make([]float32, n)
	for i := range min(n, period) {
		values[i] = float32(math.Sin(float64(i * i)))
	}
	for lo := period; lo < n; lo += period {
		copy(values[lo:], values[:period])
	}
	wide := tape.Tensor(device.Floats(values), j.Shape...)
	defer wide.Free()
	return wide.Cast(dtypes[j.DType])
}

// round takes the gradients of the input, the weight and the bias. The last returns the norm of the weight's, and so
// waits for a GPU.
func (j *normJob) round(leaves []*ops.Tensor, grad *ops.Tensor, last bool) float64 {
	var y *ops.Tensor
	if x, weight, bias := leaves[0], leaves[1], leaves[2]; j.Groups > 0 {
		y = x.GroupNorm(j.Groups, weight, bias, ops.GroupNormOptions{})
	} else {
		y, _ = x.BatchNorm(weight, bias, ops.BatchNormOptions{})
	}
	defer y.Free()
	grads := must(y.Backward(ops.BackwardOptions{Inputs: leaves, Grad: grad}))
	squares := 0.0
	if last {
		for _, v := range must(grads[1].Floats()) {
			squares += float64(v) * float64(v)
		}
	}
	for _, g := range grads {
		g.Free()
	}
	return math.Sqrt(squares)
}
