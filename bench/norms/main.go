// Command norms times a normalisation's forward and backward for bench/norms.py. It reads the job as one line of JSON,
// and then answers each further line with the seconds that one round took and the norm of the weight's gradient.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"log"
	"math"
	"os"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/ops"
)

type job struct {
	Shape       []int // with the channels second, whatever the layout
	Groups      int   // 0 for BatchNorm
	DType       string
	Device      string // cpu or cuda
	Layout      ops.Layout
	Rounds      int       // that are timed together
	Input, Grad []float32 // each is repeated to fill its tensor
}

var dtypes = map[string]device.DType{"float32": device.Float32, "bfloat16": device.BFloat16}

func main() {
	if err := serve(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context) error {
	requests := bufio.NewScanner(os.Stdin)
	requests.Buffer(nil, 1<<20)
	requests.Scan()
	var j job
	if err := json.Unmarshal(requests.Bytes(), &j); err != nil {
		return err
	}
	on := device.CPU()
	if j.Device == "cuda" {
		gpu, err := cuda.Open(0)
		if err != nil {
			return err
		}
		defer gpu.Close()
		on = gpu.Device()
	}
	cache := ops.NewCache(on)
	defer cache.Close()
	tape := ops.NewTape(ctx, ops.Options{Allocator: cache.Allocator()})
	defer tape.Close()
	dtype, channels := dtypes[j.DType], j.Shape[1]
	leaves := []*ops.Tensor{j.fill(tape, j.Input).Watch(), tape.Full(dtype, 1, channels).Watch(), tape.Full(dtype, 0, channels).Watch()}
	grad := j.fill(tape, j.Grad)
	for requests.Scan() {
		start, norm := time.Now(), 0.0
		for i := range j.Rounds {
			var err error
			if norm, err = j.round(leaves, grad, i == j.Rounds-1); err != nil {
				return err
			}
		}
		fmt.Println(time.Since(start).Seconds()/float64(j.Rounds), norm)
	}
	return requests.Err()
}

// fill returns a tensor of the job's shape, type and layout.
func (j job) fill(tape *ops.Tape, pattern []float32) *ops.Tensor {
	n := 1
	for _, size := range j.Shape {
		n *= size
	}
	values := make([]float32, n)
	for lo := 0; lo < n; lo += len(pattern) {
		copy(values[lo:], pattern)
	}
	wide := tape.Tensor(device.Floats(values), j.Shape...)
	defer wide.Free()
	x := wide.Cast(dtypes[j.DType])
	if j.Layout == ops.ChannelsFirst {
		return x
	}
	defer x.Free()
	return x.ToChannelsLast()
}

// round takes the gradients of the input, the weight and the bias. The last returns the norm of the weight's, and so
// waits for a GPU.
func (j job) round(leaves []*ops.Tensor, grad *ops.Tensor, last bool) (norm float64, err error) {
	var y *ops.Tensor
	if x, weight, bias := leaves[0], leaves[1], leaves[2]; j.Groups > 0 {
		y = x.GroupNorm(j.Groups, weight, bias, ops.GroupNormOptions{Layout: j.Layout})
	} else {
		y, _ = x.BatchNorm(weight, bias, ops.BatchNormOptions{Layout: j.Layout})
	}
	defer y.Free()
	grads, err := y.Backward(ops.BackwardOptions{Inputs: leaves, Grad: grad})
	if err != nil {
		return 0, err
	}
	var dweight []float32
	if last {
		dweight, err = grads[1].Floats()
	}
	for _, v := range dweight {
		norm += float64(v) * float64(v)
	}
	for _, g := range grads {
		g.Free()
	}
	return math.Sqrt(norm), err
}
