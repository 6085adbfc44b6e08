package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A stepJob times a clipped step of AdamW from the first gradient handed over, and the update within it.
type stepJob struct {
	Shapes    [][]int
	Gradient  float32 // every element's
	Scale     float32 // of the loss; with one, the weights and the gradients are bfloat16
	Quantised bool    // the moments are in 8 bits

	engine *zero.Engine
	halves []device.Buffer
}

func (j *stepJob) run(ctx context.Context) {
	config := zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1)}
	if j.Quantised {
		config.Rule = optim.NewAdamW8bit(1e-4)
	}
	handOver := j.commit
	if j.Scale != 0 {
		config.Precision, config.LossScale, handOver = device.BFloat16, clip.Static(float64(j.Scale)), j.add
	}
	var specs []zero.Spec
	for i, shape := range j.Shapes {
		specs = append(specs, nn.Constant(fmt.Sprint(i), 0.02, shape...))
	}
	j.engine = must(zero.New(ctx, comm.Single(), specs, config))
	serve(func() figures {
		pass := must(j.engine.Begin(ctx))
		start := handOver(pass)
		check(pass.End(ctx))
		update := time.Now()
		result := must(j.engine.Step(ctx))
		check(j.engine.Wait(ctx))
		return figures{"seconds": time.Since(start).Seconds(), "update": time.Since(update).Seconds(), "norm": result.GradNorm}
	})
}

// commit writes every gradient in place before the start, as backward has in PyTorch.
func (j *stepJob) commit(pass *zero.Pass) (start time.Time) {
	var loans []*zero.Loan
	for _, p := range j.engine.Params() {
		for _, slab := range p.Slabs() {
			loan := must(pass.Borrow(slab))
			compute.Fill{Dst: loan.Buffer(), Value: j.Gradient}.Run()
			loans = append(loans, loan)
		}
	}
	start = time.Now()
	for _, loan := range slices.Backward(loans) {
		check(loan.Commit())
	}
	return start
}

// add hands over gradients that lie in memory of the caller's.
func (j *stepJob) add(pass *zero.Pass) (start time.Time) {
	params := j.engine.Params()
	for _, p := range params[len(j.halves):] {
		j.halves = append(j.halves, filled(device.CPU(), device.BFloat16, p.Len(), j.Gradient*j.Scale))
	}
	start = time.Now()
	for i, p := range slices.Backward(params) {
		check(pass.Add(p, j.halves[i]))
	}
	return start
}

func filled(on device.Device, t device.DType, n int, value float32) device.Buffer {
	b := must(on.Alloc(t, n))
	compute.Launch(on, compute.Fill{Dst: b, Value: value})
	return b
}
