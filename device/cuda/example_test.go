package cuda_test

import (
	"context"
	"fmt"
	"log"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// An engine keeps up to 1 GiB on the first GPU, and takes a step there. It prints "the gradient's norm is 5".
func Example() {
	if err := stepOnGPU(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func stepOnGPU(ctx context.Context) error {
	gpu, err := cuda.Open(0)
	if err != nil {
		return err
	}
	defer gpu.Close()
	pool, err := offload.NewPool(offload.Budget{On: gpu.Device(), Device: 1 << 30})
	if err != nil {
		return err
	}
	defer pool.Close()

	specs := []zero.Spec{{Name: "w", Shape: []int{2}}}
	engine, err := zero.New(ctx, comm.Single(), specs, zero.Config{Rule: optim.NewAdamW(1e-3), Memory: pool})
	if err != nil {
		return err
	}
	defer engine.Abort()
	grad := device.Floats([]float32{3, 4}) // A gradient may be on any device.
	if err := engine.Backward(ctx, func(pass *zero.Pass) error { return pass.Add(engine.Param("w"), grad) }); err != nil {
		return err
	}
	result, err := engine.Step(ctx)
	if err != nil {
		return err
	}
	fmt.Println("the gradient's norm is", result.GradNorm)
	return engine.Close(ctx)
}
