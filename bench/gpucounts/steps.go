package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A step is what a steady one asked of the GPU, and the sizes that its job had.
type step struct {
	gputest.Counts
	sizing.Sizes
}

func (s step) launchesOf(kernels ...string) (n float64) {
	for _, kernel := range kernels {
		n += s.Counts[gputest.LaunchesOf(kernel)]
	}
	return n
}

// A tuning is a job as finetune's flags give it, on random tokens.
type tuning struct {
	name, config string // the second is the model's file
	batch, seq   int
	vocab        int // the tokens are among the first so many; 0 for all
	precision    device.DType
	deviceMemory int64
}

func (t tuning) String() string {
	return fmt.Sprintf("%s, %d × %s tokens", t.name, t.batch, humanize.Comma(int64(t.seq)))
}

func (t tuning) count(ctx context.Context, counter *gputest.Counter) (step, error) {
	model, err := language.Open(ctx, language.Request{Name: t.config, Want: hub.ConfigOnly, OnGPU: true})
	if err != nil {
		return step{}, err
	}
	passes := lmsizing.Windows(t.batch, t.seq)
	workload, err := lmsizing.Training(model, model.Specs(0), passes, lmsizing.Passes{})
	if err != nil {
		return step{}, err
	}
	if t.vocab == 0 {
		t.vocab = model.Config.Vocab
	}
	batch, draws := passes.Largest()[0], rand.New(rand.NewPCG(1, 2))
	return steadyStep(ctx, counter, workload, t.precision, t.deviceMemory, func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error {
		for i := range batch.Tokens {
			batch.Tokens[i] = draws.Int32N(int32(t.vocab))
		}
		_, err := model.Learn(ctx, engine, memory, passes.Recompute(level, len(batch.Tokens)), batch, 0)
		return err
	})
}

// A classifying is a job that trains one of the architectures, and reads its loss.
type classifying struct {
	architecture string
	batch, side  int
}

func (c classifying) count(ctx context.Context, counter *gputest.Counter) (step, error) {
	found, err := vision.Find(ctx, vision.Request{Model: c.architecture, Classes: 100, Size: c.side})
	if err != nil {
		return step{}, err
	}
	defer found.Close()
	images, labels := make([]float32, c.batch*3*c.side*c.side), make([]int32, c.batch)
	learn := func(ctx context.Context, engine *zero.Engine, memory ops.Options, _ int) error {
		model, err := nn.Bind(engine, found.Config.Layer(0))
		if err != nil {
			return err
		}
		tape := ops.NewTape(ctx, memory)
		defer tape.Close()
		loss := model.Forward(tape.Tensor(device.Floats(images), c.batch, 3, c.side, c.side)).CrossEntropy(labels).Mean()
		if _, err := model.Backward(loss, nn.BackwardOptions{}); err != nil {
			return err
		}
		_, err = loss.Item()
		return err
	}
	return steadyStep(ctx, counter, sizing.Workload{Specs: found.Specs, RecomputeLevels: 1, DryRun: learn}, device.Float32, 0, learn)
}

// steadyStep trains with AdamW on one rank of the trainers' machine. It returns the most of each count in some steps that
// come after the pool has learnt their order.
func steadyStep(ctx context.Context, counter *gputest.Counter, workload sizing.Workload, precision device.DType, deviceMemory int64, learn sizing.Passes) (s step, err error) {
	const warmUp, counted = 5, 3
	resources := train.Resources{Device: "cuda", DeviceMemory: deviceMemory, Memory: 64 << 30}
	defer func() { err = errors.Join(err, resources.Close()) }()
	if err := resources.Open(ctx, 1); err != nil {
		return s, err
	}
	config := zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1), Precision: precision}
	machine, err := train.NewMachine(ctx, resources.Spread(sizing.Job{Workload: workload, Config: config, Passes: 1}, 1), resources, func(string) {})
	if err != nil {
		return s, err
	}
	defer func() { err = errors.Join(err, machine.Close()) }()
	s = step{gputest.Counts{}, machine.Sizes}
	return s, machine.Run(ctx, func(ctx context.Context, w train.Worker) error {
		for i := range warmUp + counted {
			if err := learn(ctx, w.Engine, w.Tape, w.Recompute); err != nil {
				return err
			}
			if _, err := w.Engine.Step(ctx); err != nil {
				return err
			}
			counts, err := counter.Take()
			if err != nil {
				return err
			}
			for what, n := range counts {
				if i >= warmUp {
					s.Counts[what] = max(s.Counts[what], n)
				}
			}
		}
		return nil
	})
}
