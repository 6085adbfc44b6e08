package main

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const classes, side = 100, 224

// A resNetJob times ResNet-50's training steps, each on a new batch of noise.
type resNetJob struct {
	Batch int
	FGSM  bool // attack the images before learning from them

	model        *nn.Model
	memory       *nn.Activations
	images       []float32
	labels       []int32
	perturbation attack.Perturbation
}

func (j *resNetJob) run(ctx context.Context) {
	found := must(vision.Find(ctx, vision.Request{Model: "resnet50", Classes: classes, Size: side}))
	defer found.Close()
	pool := must(offload.NewPool(offload.Budget{}))
	defer pool.Close()
	config := zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1), Memory: pool}
	engine := must(zero.New(ctx, comm.Single(), found.Specs, config))
	defer engine.Abort()
	j.images, j.labels = make([]float32, j.Batch*3*side*side), make([]int32, j.Batch)
	j.model = must(nn.Bind(engine, found.Config.Layer(0)))
	// A first step shows how much room the activations need.
	j.memory = nn.NewActivations(pool, nn.ActivationSize{})
	j.step(ctx)
	j.memory.Close()
	j.memory = nn.NewActivations(pool, j.memory.Peak())
	defer j.memory.Close()
	serve(func() figures { return j.step(ctx) })
}

// step draws a batch, and then times all that follows, up to the end of the update.
func (j *resNetJob) step(ctx context.Context) figures {
	for i := range j.images {
		j.images[i] = rand.Float32()
	}
	for i := range j.labels {
		j.labels[i] = rand.Int32N(classes)
	}
	start, images, engine := time.Now(), j.images, j.model.Engine()
	if j.FGSM {
		ball := attack.Ball{Norm: attack.Linf, Eps: 8.0 / 255, Shape: imageset.Shape{Channels: 3, Height: side, Width: side}}
		batch := imageset.Batch{Indices: make([]int, j.Batch), Images: images}
		err := j.perturbation.Run(attack.PGD{Ball: ball, Alpha: 10.0 / 255, Steps: 1}, &batch, random.Stream{}, func(images []float32) error {
			tape, x := j.input(ctx, images)
			defer tape.Close()
			x = x.Watch()
			return j.model.InputGrad(j.loss(x), x).CopyTo(device.Floats(images))
		})
		check(err)
		images = j.perturbation.Images
	}
	tape, x := j.input(ctx, images)
	defer tape.Close()
	mean := j.loss(x)
	must(j.model.Backward(mean, nn.BackwardOptions{}))
	must(engine.Step(ctx))
	loss := must(mean.Item())
	check(engine.Wait(ctx))
	return figures{"seconds": time.Since(start).Seconds(), "loss": loss}
}

func (j *resNetJob) input(ctx context.Context, images []float32) (*ops.Tape, *ops.Tensor) {
	tape := ops.NewTape(ctx, j.memory.Options())
	return tape, tape.Tensor(device.Floats(images), j.Batch, 3, side, side)
}

func (j *resNetJob) loss(x *ops.Tensor) *ops.Tensor {
	return j.model.Forward(x).CrossEntropy(j.labels).Mean()
}
