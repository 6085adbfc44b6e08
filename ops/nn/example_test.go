package nn_test

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// Adversarial training of exclusive or: each step attacks its inputs, and learns from what the attack found.
func Example() {
	network := nn.Sequential(
		nn.Linear("hidden", 2, 16, nn.LinearOptions{}),
		nn.ReLU(),
		nn.Linear("head", 16, 2, nn.LinearOptions{}),
	)
	points, labels := device.Floats([]float32{0, 0, 0, 1, 1, 0, 1, 1}), []int32{0, 1, 1, 0}

	err := comm.Run(context.Background(), 1, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, network.Specs(1), zero.Config{Rule: optim.NewAdamW(0.05), Clip: clip.ByNorm(1)})
		if err != nil {
			return err
		}
		defer engine.Abort()
		model, err := nn.Bind(engine, network)
		if err != nil {
			return err
		}
		cache := ops.NewCache(engine.Device())
		defer cache.Close()

		step := func() error {
			tape := ops.NewTape(ctx, ops.Options{Device: engine.Device(), Allocator: cache.Allocator()})
			defer tape.Close()
			x := tape.Tensor(points, 4, 2).Watch()
			grad := model.InputGrad(model.Forward(x).CrossEntropy(labels).Mean(), x)
			attacked := x.Detach().Add(grad.Sign().Scale(0.1))
			if _, err := model.Backward(model.Forward(attacked).CrossEntropy(labels).Mean(), nn.BackwardOptions{}); err != nil {
				return err
			}
			_, err := engine.Step(ctx)
			return err
		}
		for range 50 {
			if err := step(); err != nil {
				return err
			}
		}

		tape := ops.NewTape(ctx, ops.Options{Device: engine.Device(), NoGrad: true})
		defer tape.Close()
		fmt.Println(model.Forward(tape.Tensor(points, 4, 2)).ArgMax().Ints())
		return engine.Close(ctx)
	})
	if err != nil {
		fmt.Println(err)
	}
	// Output: [0 1 1 0] <nil>
}

// A layer of one's own: a residual block.
func ExampleLayer() {
	branch := nn.Sequential(nn.Linear("block.fc", 4, 4, nn.LinearOptions{NoBias: true}), nn.ReLU())
	block := nn.Layer{
		Specs:   branch.Specs,
		Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor { return x.Add(branch.Forward(m, x)) },
	}
	for _, spec := range nn.Sequential(block, nn.Frozen(nn.Linear("head", 4, 2, nn.LinearOptions{}))).Specs(1) {
		fmt.Println(spec.Name, spec.Shape, spec.Frozen)
	}
	// Output:
	// block.fc.weight [4 4] false
	// head.weight [2 4] true
	// head.bias [2] true
}
