package zero_test

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func Example() {
	specs := []zero.Spec{{Name: "w", Shape: []int{2}}}
	config := zero.Config{Rule: optim.NewAdamW(1e-3), Clip: clip.ByNorm(1)}
	err := comm.Run(context.Background(), 2, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, specs, config)
		if err != nil {
			return err
		}
		defer engine.Abort()
		for _, grad := range [][]float32{{3, 0}, {0, 4}} { // two backward passes, one step
			add := func(pass *zero.Pass) error { return pass.Add(engine.Param("w"), device.Floats(grad)) }
			if err := engine.Backward(ctx, add); err != nil {
				return err
			}
		}
		result, err := engine.Step(ctx)
		if err != nil {
			return err
		}
		if group.Rank() == 0 {
			fmt.Printf("norm %.1f, clipped by %.1f\n", result.GradNorm, result.ClipFactor)
		}
		return engine.Close(ctx)
	})
	if err != nil {
		panic(err)
	}
	// Output: norm 5.0, clipped by 0.2
}
