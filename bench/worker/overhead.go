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

func (j *overheadJob) run(ctx context.Context) error {
	specs := make([]zero.Spec, j.Tensors)
	for i := range specs {
		specs[i] = zero.Spec{Name: fmt.Sprint(i), Shape: []int{smallTensor}}
	}
	grad := device.Floats(slices.Repeat([]float32{0.01}, smallTensor))
	turns := make(chan struct{})
	return comm.Run(ctx, j.Ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, specs, zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1)})
		if err != nil {
			return err
		}
		defer engine.Abort()
		params := engine.Params()
		if group.Rank() != 0 {
			for range turns {
				if err := walk(ctx, engine, params, grad); err != nil {
					return err
				}
			}
			return nil
		}
		defer close(turns)
		return serve(func() (figures, error) {
			start := time.Now()
			for range j.Ranks - 1 {
				turns <- struct{}{}
			}
			err := walk(ctx, engine, params, grad)
			return figures{"seconds": time.Since(start).Seconds()}, err
		})
	})
}

// walk makes the calls of a step: it reads the weights forward, and again as it adds to them backward.
func walk(ctx context.Context, engine *zero.Engine, params []*zero.Param, grad device.Buffer) error {
	read := func(p *zero.Param) error {
		weights, err := p.Acquire(ctx)
		if err == nil {
			weights.Release()
		}
		return err
	}
	for _, p := range params {
		if err := read(p); err != nil {
			return err
		}
	}
	err := engine.Backward(ctx, func(pass *zero.Pass) error {
		for _, p := range slices.Backward(params) {
			if err := read(p); err != nil {
				return err
			}
			if err := pass.Add(p, grad); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	if _, err := engine.Step(ctx); err != nil {
		return err
	}
	return engine.Group().Sum(ctx, nil) // The others' updates count too.
}
