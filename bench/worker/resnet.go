package main

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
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

func (j *resNetJob) run(ctx context.Context) error {
	found, err := vision.Find(ctx, vision.Request{Model: "resnet50", Classes: classes, Size: side})
	if err != nil {
		return err
	}
	defer found.Close()
	pool, err := offload.NewPool(offload.Budget{})
	if err != nil {
		return err
	}
	defer pool.Close()
	engine, err := zero.New(ctx, comm.Single(), found.Specs, zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1), Memory: pool})
	if err != nil {
		return err
	}
	defer engine.Abort()
	j.images, j.labels = make([]float32, j.Batch*3*side*side), make([]int32, j.Batch)
	if j.model, err = nn.Bind(engine, found.Config.Layer(0)); err != nil {
		return err
	}
	// A first step shows how much room the activations need.
	j.memory = nn.NewActivations(pool, nn.ActivationSize{})
	_, _, err = j.step(ctx)
	j.memory.Close()
	if err != nil {
		return err
	}
	j.memory = nn.NewActivations(pool, j.memory.Peak())
	defer j.memory.Close()
	return serve(func() (figures, error) {
		took, loss, err := j.step(ctx)
		return figures{"seconds": took.Seconds(), "loss": loss}, err
	})
}

// step draws a batch, and then times all that follows, up to the end of the update.
func (j *resNetJob) step(ctx context.Context) (took time.Duration, loss float64, err error) {
	for i := range j.images {
		j.images[i] = rand.Float32()
	}
	for i := range j.labels {
		j.labels[i] = rand.Int32N(classes)
	}
	start, images, engine := time.Now(), j.images, j.model.Engine()
	if j.FGSM {
		j.perturbation.Zero()
		err := j.perturbation.Run(attack.Attack{Eps: 8.0 / 255, Alpha: 10.0 / 255, Steps: 1}, images, func(grad, images []float32) error {
			tape, x := j.input(ctx, images)
			defer tape.Close()
			x = x.Watch()
			return j.model.InputGrad(j.loss(x), x).CopyTo(device.Floats(grad))
		})
		if err != nil {
			return 0, 0, err
		}
		images = j.perturbation.Images
	}
	tape, x := j.input(ctx, images)
	defer tape.Close()
	mean := j.loss(x)
	if _, err := j.model.Backward(mean, nn.BackwardOptions{}); err != nil {
		return 0, 0, err
	}
	if _, err := engine.Step(ctx); err != nil {
		return 0, 0, err
	}
	loss, err = mean.Item()
	err = errors.Join(err, engine.Wait(ctx))
	return time.Since(start), loss, err
}

func (j *resNetJob) input(ctx context.Context, images []float32) (*ops.Tape, *ops.Tensor) {
	tape := ops.NewTape(ctx, j.memory.Options())
	return tape, tape.Tensor(device.Floats(images), j.Batch, 3, side, side)
}

func (j *resNetJob) loss(x *ops.Tensor) *ops.Tensor {
	return j.model.Forward(x).CrossEntropy(j.labels).Mean()
}
