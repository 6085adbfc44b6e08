package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// An overheadJob times steps whose tensors are so small that the engine's bookkeeping is most of the work.
type overheadJob struct{ Tensors, Ranks int }

const smallTensor = 256

func (j *overheadJob) run(ctx context.Context) {
	specs := make([]zero.Spec, j.Tensors)
	for i := range specs {
		specs[i] = zero.Spec{Name: fmt.Sprint(i), Shape: []int{smallTensor}}
	}
	grad := device.Floats(slices.Repeat([]float32{0.01}, smallTensor))
	turns := make(chan struct{})
	check(comm.Run(ctx, j.Ranks, func(ctx context.Context, group comm.Group) error {
		engine := must(zero.New(ctx, group, specs, zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1)}))
		defer engine.Abort()
		params := engine.Params()
		if group.Rank() != 0 {
			for range turns {
				walk(ctx, engine, params, grad)
			}
			return nil
		}
		defer close(turns)
		serve(func() figures {
			start := time.Now()
			for range j.Ranks - 1 {
				turns <- struct{}{}
			}
			walk(ctx, engine, params, grad)
			return figures{"seconds": time.Since(start).Seconds()}
		})
		return nil
	}))
}

// walk makes the calls of a step: it reads the weights forward, and again as it adds to them backward.
func walk(ctx context.Context, engine *zero.Engine, params []*zero.Param, grad device.Buffer) {
	for _, p := range params {
		must(p.Acquire(ctx)).Release()
	}
	pass := must(engine.Begin(ctx))
	for _, p := range slices.Backward(params) {
		must(p.Acquire(ctx)).Release()
		check(pass.Add(p, grad))
	}
	check(pass.End(ctx))
	must(engine.Step(ctx))
	check(engine.Group().Sum(ctx, nil)) // The others' updates count too.
}
