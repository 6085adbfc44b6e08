package zero_test

import (
	"context"
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// Four ranks save, and one carries on at another stage.
func ExampleEngine_SaveWith() {
	dir, err := os.MkdirTemp("", "checkpoint")
	if err != nil {
		panic(err)
	}
	defer os.RemoveAll(dir)
	ctx, specs := context.Background(), []zero.Spec{{Name: "w", Shape: []int{1000}}}

	err = comm.Run(ctx, 4, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, specs, zero.Config{Rule: optim.NewAdamW(1e-3)})
		if err != nil {
			return err
		}
		defer engine.Abort()
		if _, err := engine.Step(ctx); err != nil {
			return err
		}
		if err := engine.SaveWith(ctx, dir, zero.Extra{Shared: []byte("next is sample 32")}); err != nil {
			return err
		}
		return engine.Close(ctx)
	})
	if err != nil {
		panic(err)
	}

	engine, err := zero.New(ctx, comm.Single(), specs, zero.Config{Rule: optim.NewAdamW(1e-3), Stage: zero.Stage1})
	if err != nil {
		panic(err)
	}
	defer engine.Abort()
	loaded, err := engine.LoadWith(ctx, dir, zero.LoadOptions{})
	if err != nil {
		panic(err)
	}
	fmt.Printf("step %d of %d ranks; %s\n", engine.Steps(), loaded.Ranks, loaded.Shared)
	// Output: step 1 of 4 ranks; next is sample 32
}
