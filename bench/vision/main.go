// Command vision times ResNet-50's training steps for bench/vision.py. It answers each line of its input with the
// seconds that a step on a new batch of noise took, and that step's loss.
package main

import (
	"bufio"
	"context"
	"errors"
	"flag"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"runtime/pprof"
	"time"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/attack"
	"github.com/zeroshard/zeroshard/internal/vision"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const classes, side = 100, 224

var (
	batch   = flag.Int("batch", 1, "images in a step")
	fgsm    = flag.Bool("fgsm", false, "attack the images before learning from them")
	profile = flag.String("profile", "", "a file for the processor's profile of the steps")
)

func main() {
	flag.Parse()
	if err := serve(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context) error {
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
	t := trainer{images: make([]float32, *batch*3*side*side), labels: make([]int32, *batch)}
	if t.model, err = nn.Bind(engine, found.Config.Layer(0)); err != nil {
		return err
	}
	// A first step shows how much room the activations need.
	t.memory = nn.NewActivations(pool, nn.ActivationSize{})
	_, _, err = t.step(ctx)
	t.memory.Close()
	if err != nil {
		return err
	}
	t.memory = nn.NewActivations(pool, t.memory.Peak())
	defer t.memory.Close()
	return errors.Join(t.answer(ctx), engine.Close(ctx))
}

type trainer struct {
	model        *nn.Model
	memory       *nn.Activations
	images       []float32
	labels       []int32
	perturbation attack.Perturbation
}

func (t *trainer) answer(ctx context.Context) error {
	if *profile != "" {
		file, err := os.Create(*profile)
		if err != nil {
			return err
		}
		defer file.Close()
		if err := pprof.StartCPUProfile(file); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	requests := bufio.NewScanner(os.Stdin)
	for requests.Scan() {
		took, loss, err := t.step(ctx)
		if err != nil {
			return err
		}
		fmt.Println(took.Seconds(), loss)
	}
	return requests.Err()
}

// step draws a batch, and then times all that follows, up to the end of the update.
func (t *trainer) step(ctx context.Context) (took time.Duration, loss float64, err error) {
	for i := range t.images {
		t.images[i] = rand.Float32()
	}
	for i := range t.labels {
		t.labels[i] = rand.Int32N(classes)
	}
	start, images, engine := time.Now(), t.images, t.model.Engine()
	if *fgsm {
		t.perturbation.Zero()
		err := t.perturbation.Run(attack.Attack{Eps: 8.0 / 255, Alpha: 10.0 / 255, Steps: 1}, images, func(grad, images []float32) error {
			tape, x := t.input(ctx, images)
			defer tape.Close()
			x = x.Watch()
			return t.model.InputGrad(t.loss(x), x).CopyTo(device.Floats(grad))
		})
		if err != nil {
			return 0, 0, err
		}
		images = t.perturbation.Images
	}
	tape, x := t.input(ctx, images)
	defer tape.Close()
	mean := t.loss(x)
	if _, err := t.model.Backward(mean, nn.BackwardOptions{}); err != nil {
		return 0, 0, err
	}
	if _, err := engine.Step(ctx); err != nil {
		return 0, 0, err
	}
	loss, err = mean.Item()
	err = errors.Join(err, engine.Wait(ctx))
	return time.Since(start), loss, err
}

func (t *trainer) input(ctx context.Context, images []float32) (*ops.Tape, *ops.Tensor) {
	tape := ops.NewTape(ctx, t.memory.Options())
	return tape, tape.Tensor(device.Floats(images), *batch, 3, side, side)
}

func (t *trainer) loss(x *ops.Tensor) *ops.Tensor {
	return t.model.Forward(x).CrossEntropy(t.labels).Mean()
}
