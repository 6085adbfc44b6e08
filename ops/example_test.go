package ops_test

import (
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
)

// One step of the fast gradient sign method against a linear classifier.
func Example() {
	tape := ops.NewTape(context.Background(), ops.Options{})
	defer tape.Close()
	weight := tape.Tensor(device.Floats([]float32{2, -2, 0, -2, 2, 0}), 2, 3)
	image := tape.Tensor(device.Floats([]float32{0.5, 0.25, 1}), 1, 3).Watch()

	loss := image.Linear(weight, nil).CrossEntropy([]int32{0}).Mean()
	grads, err := loss.Backward(ops.BackwardOptions{Inputs: []*ops.Tensor{image}})
	if err != nil {
		fmt.Println(err)
		return
	}
	attacked := image.Add(grads[0].Sign().Scale(0.25)).Clamp(0, 1)

	fmt.Println(attacked.Floats())
	fmt.Println(image.Linear(weight, nil).ArgMax().Ints())
	fmt.Println(attacked.Linear(weight, nil).ArgMax().Ints())
	// Output:
	// [0.25 0.5 1] <nil>
	// [0] <nil>
	// [1] <nil>
}

// tanh is a program's own operator. It moves values with ReadFloats and WriteFloats, so it runs in any type and
// on any device; on the CPU in float32, HostFloats would spare the copies.
func tanh(x *ops.Tensor) *ops.Tensor {
	return x.Tape().Apply(ops.Op{
		Name: "tanh", Inputs: []*ops.Tensor{x}, Shape: x.Shape(), DType: x.DType(),
		Forward: func(c ops.Call) error {
			y := make([]float32, c.Out.Len())
			if err := c.In[0].ReadFloats(y); err != nil {
				return err
			}
			for i, v := range y {
				y[i] = float32(math.Tanh(float64(v)))
			}
			return c.Out.WriteFloats(y)
		},
		Rules: []ops.Rule{{For: []int{0}, Reads: []int{ops.Out}, Run: func(c ops.Call) error {
			y, grad := make([]float32, c.Out.Len()), make([]float32, c.Out.Len())
			if err := errors.Join(c.Out.ReadFloats(y), c.DOut.ReadFloats(grad)); err != nil {
				return err
			}
			for i, v := range y {
				grad[i] *= 1 - v*v
			}
			return c.DIn[0].WriteFloats(grad)
		}}},
	})
}

func ExampleTape_Apply() {
	tape := ops.NewTape(context.Background(), ops.Options{})
	defer tape.Close()
	x := tape.Tensor(device.Floats([]float32{0, 1}), 2).Watch()

	grads, err := tanh(x).Sum().Backward(ops.BackwardOptions{Inputs: []*ops.Tensor{x}})
	if err != nil {
		fmt.Println(err)
		return
	}
	slopes, err := grads[0].Floats()
	fmt.Printf("%.3f %v\n", slopes, err)
	// Output: [1.000 0.420] <nil>
}
