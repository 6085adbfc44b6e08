package nccl_test

import (
	"context"
	"fmt"
	"log"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/nccl"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// Two ranks, with a GPU each, take a step together. It prints "the gradient's norm is 128".
func Example() {
	err := comm.Run(context.Background(), 2, func(ctx context.Context, group comm.Group) error {
		gpu, err := cuda.Open(group.Rank())
		if err != nil {
			return err
		}
		defer gpu.Close()
		pool, err := offload.NewPool(offload.Budget{On: gpu.Device()})
		if err != nil {
			return err
		}
		defer pool.Close()
		return nccl.Run(ctx, group, gpu.Device(), func(ctx context.Context, group comm.Group) error {
			return step(ctx, group, pool)
		})
	})
	if err != nil {
		log.Fatal(err)
	}
}

// step is the same with NCCL as without.
func step(ctx context.Context, group comm.Group, pool *offload.Pool) error {
	specs := []zero.Spec{{Name: "weight", Shape: []int{64, 64}}}
	engine, err := zero.New(ctx, group, specs, zero.Config{Rule: optim.NewAdamW(1e-3), Memory: pool})
	if err != nil {
		return err
	}
	defer engine.Abort()
	grad := make([]float32, 64*64)
	for i := range grad {
		grad[i] = float32(1 + 2*group.Rank())
	}
	err = engine.Backward(ctx, func(pass *zero.Pass) error { return pass.Add(engine.Params()[0], device.Floats(grad)) })
	if err != nil {
		return err
	}
	result, err := engine.Step(ctx)
	if err != nil {
		return err
	}
	if group.Rank() == 0 {
		fmt.Println("the gradient's norm is", result.GradNorm)
	}
	return engine.Close(ctx)
}
