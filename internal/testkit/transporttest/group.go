package transporttest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// However the last rank fails, and whatever the others are doing, all get its error and can run again.
func (w World) testFailure(t *testing.T) {
	culprit, broke := w.Ranks-1, errors.New("it broke")
	failures := []struct {
		text string
		fail func() error
	}{
		{"in step 3: it broke", func() error { return fmt.Errorf("in step 3: %w", broke) }},
		{"panic: out of luck", func() error { panic("out of luck") }},
		{"its goroutine exited", func() error { runtime.Goexit(); return nil }},
	}
	others := []func(context.Context, comm.Group) error{
		func(ctx context.Context, group comm.Group) error {
			return fmt.Errorf("in a sum: %w", group.Sum(ctx, nil))
		},
		func(ctx context.Context, _ comm.Group) error { <-ctx.Done(); return ctx.Err() },
		func(context.Context, comm.Group) error { return nil },
	}
	for i, failure := range failures {
		for _, other := range others {
			failedHere := false
			err := w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
				if group.Rank() != culprit {
					return other(ctx, group)
				}
				failedHere = true
				return failure.fail()
			})
			AssertBlames(t, err, culprit, failure.text)
			assert.NotContains(t, fmt.Sprint(err), "in a sum")
			assert.Equal(t, failedHere && i == 0, errors.Is(err, broke))
		}
	}
	w.assertSums(t)
}

func (w World) assertSums(t *testing.T) {
	assert.NoError(t, w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		totals := []float64{1, float64(group.Rank())}
		err := group.Sum(ctx, totals)
		assert.Equal(t, []float64{float64(w.Ranks), float64(w.Ranks * (w.Ranks - 1) / 2)}, totals)
		return err
	}))
}

func (w World) testDeparture(t *testing.T) {
	err := w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		if group.Rank() == 1 {
			return nil
		}
		return group.Sum(ctx, nil)
	})
	AssertBlames(t, err, 1, "it has finished, and left the group")
	w.assertSums(t)
}

func (w World) testInterruption(t *testing.T) {
	err := w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		for step := 0; ; step++ {
			if step == 20 && group.Rank() == 1 {
				cancel(errors.New("interrupted"))
			}
			if err := group.Sum(ctx, nil); err != nil {
				return err
			}
		}
	})
	AssertBlames(t, err, 1, "interrupted")
	w.assertSums(t)
}

// An engine gives the bits that it does on goroutines and the CPU.
func (w World) testEngine(t *testing.T, on placement) {
	for stage := zero.Stage1; stage <= zero.Stage3; stage++ {
		var want, got sync.Map // by rank
		into := func(results *sync.Map, on placement) func(context.Context, comm.Group) error {
			return func(ctx context.Context, group comm.Group) error {
				trace, err := train(ctx, group, on(group.Rank()), stage)
				results.Store(group.Rank(), trace)
				return err
			}
		}
		assert.NoError(t, comm.Run(t.Context(), w.Ranks, into(&want, allOn(device.CPU()))))
		assert.NoError(t, w.Run(t.Context(), into(&got, on)))
		for rank, trace := range got.Range {
			wanted, _ := want.Load(rank)
			assert.NotEmpty(t, trace)
			assert.True(t, assert.ObjectsAreEqual(wanted, trace), "stage %d, rank %d", stage, rank)
		}
	}
}

// train pulls weights towards targets that differ by rank. It returns every weight that it saw, and every norm.
func train(ctx context.Context, group comm.Group, on device.Device, stage zero.Stage) (trace []float64, err error) {
	pool, err := offload.NewPool(offload.Budget{On: on})
	if err != nil {
		return nil, err
	}
	defer pool.Close()
	init := func(dst []float32, offset int) error {
		random.New(1, "weights").Normal(dst, offset, 1)
		return nil
	}
	specs := []zero.Spec{
		{Name: "wide", Shape: []int{70, 301}, Init: init},
		{Name: "half", Shape: []int{5000}, Init: init, Precision: device.BFloat16},
		{Name: "bias", Shape: []int{3}},
	}
	config := zero.Config{Rule: optim.NewAdamW(0.01), Clip: clip.ByNorm(1), Stage: stage, ChunkBytes: 48 << 10, Memory: pool}
	engine, err := zero.New(ctx, group, specs, config)
	if err != nil {
		return nil, err
	}
	defer engine.Abort()

	targets := random.New(uint64(group.Rank()), "targets")
	backward := func(pass *zero.Pass) error {
		for _, param := range engine.Params() {
			weights, grad := make([]float32, param.Len()), make([]float32, param.Len())
			if err := read(ctx, param, weights); err != nil {
				return err
			}
			targets.Normal(grad, len(trace), 1)
			for i, weight := range weights {
				grad[i], trace = weight-grad[i], append(trace, float64(weight))
			}
			if err := pass.Add(param, device.Floats(grad)); err != nil {
				return err
			}
		}
		return nil
	}
	for range 3 {
		if err := engine.Backward(ctx, backward); err != nil {
			return nil, err
		}
		result, err := engine.Step(ctx)
		if err != nil {
			return nil, err
		}
		trace = append(trace, result.GradNorm)
	}
	return trace, engine.Close(ctx)
}

func read(ctx context.Context, param *zero.Param, dst []float32) error {
	lease, err := param.Acquire(ctx)
	if err != nil {
		return err
	}
	defer lease.Release()
	return lease.ReadFloats(dst)
}
