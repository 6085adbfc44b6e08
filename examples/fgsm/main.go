// Fgsm is fast adversarial training as people write it in PyTorch: backward to the input, ZeroGrad, backward to the
// weights, step. It runs sharded and clipped, and the norm is that of the second backward alone.
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const (
	batch, side = 16, 8
	eps, alpha  = 0.1, 0.125
)

var network = nn.Sequential(
	nn.Conv2d("conv", 1, 4, 4, nn.ConvOptions{Stride: 2, Padding: 1}),
	nn.GroupNorm("norm", 2, 4, nn.GroupNormOptions{}),
	nn.ReLU(),
	nn.Flatten(),
	nn.Linear("head", side*side, 2, nn.LinearOptions{}),
)

func main() {
	if err := comm.Run(context.Background(), 2, train); err != nil {
		log.Fatal(err)
	}
}

func train(ctx context.Context, group comm.Group) error {
	engine, err := zero.New(ctx, group, network.Specs(1), zero.Config{Rule: optim.NewAdamW(0.01), Clip: clip.ByNorm(1)})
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

	random := rand.New(rand.NewPCG(1, uint64(group.Rank())))
	for step := range 31 {
		tape := ops.NewTape(ctx, ops.Options{Device: engine.Device(), Allocator: cache.Allocator()})
		loss, err := attackAndLearn(tape, engine, model, random)
		tape.Close()
		if err != nil {
			return err
		}
		result, err := engine.Step(ctx)
		if err != nil {
			return err
		}
		if group.Rank() == 0 && step%15 == 0 {
			fmt.Printf("step %2d: loss under attack %.1f, clipped: %v\n", step, loss, result.ClipFactor < 1)
		}
	}
	return engine.Close(ctx)
}

func attackAndLearn(tape *ops.Tape, engine *zero.Engine, model *nn.Model, random *rand.Rand) (float64, error) {
	pixels, noise, labels := draw(random)
	images := tape.Tensor(device.Floats(pixels), batch, 1, side, side)
	lossWith := func(delta *ops.Tensor) *ops.Tensor {
		return model.Forward(images.Add(delta).Clamp(0, 1)).CrossEntropy(labels).Mean()
	}

	// model.InputGrad would give the same gradient without the weights', and then need no ZeroGrad.
	delta := tape.Tensor(device.Floats(noise), batch, 1, side, side).Watch()
	grads, err := model.Backward(lossWith(delta), nn.BackwardOptions{Inputs: []*ops.Tensor{delta}})
	if err != nil {
		return 0, err
	}
	engine.ZeroGrad()

	loss := lossWith(delta.Detach().Add(grads[0].Sign().Scale(alpha)).Clamp(-eps, eps))
	if _, err := model.Backward(loss, nn.BackwardOptions{}); err != nil {
		return 0, err
	}
	return loss.Item()
}

// draw makes images whose label says which half is brighter, and a random start for the attack.
func draw(random *rand.Rand) (pixels, noise []float32, labels []int32) {
	for range batch {
		label := random.Int32N(2)
		labels = append(labels, label)
		for i := range int32(side * side) {
			pixel := 0.5 * random.Float32()
			if i/(side*side/2) == label {
				pixel += 0.4
			}
			pixels, noise = append(pixels, pixel), append(noise, eps*(2*random.Float32()-1))
		}
	}
	return pixels, noise, labels
}
