// Gomlx trains a GoMLX model twice: with GoMLX's Adam, and with the engine, sharded over two ranks and offloaded to
// disk. The losses agree. The model and its trainer are plain GoMLX; optimizer.go is all the glue, and can be copied.
//
// GoMLX needs Go 1.27. With an older one, run this with GOTOOLCHAIN=go1.27.3.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/gomlx/gomlx/core/tensors"
	ml "github.com/gomlx/gomlx/ml/model"
	"github.com/gomlx/gomlx/ml/train/optimizer"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const ranks, steps, rate, decay = 2, 21, 0.003, 0.1

// adam is GoMLX's Adam. Its weight decay is decoupled, and its epsilon is ten times PyTorch's.
var adam = optim.AdamW{LR: rate, Beta1: 0.9, Beta2: 0.999, Eps: 1e-7, WeightDecay: decay}

// A run is a trained model, and its loss at each step.
type run struct {
	model  *ml.Store
	losses []float64
}

func main() {
	if err := compare(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func compare(ctx context.Context) error {
	plain, err := trainPlain()
	if err != nil {
		return err
	}
	pool, err := offload.NewPool(offload.Budget{Host: 256 << 10, Dir: os.TempDir()})
	if err != nil {
		return err
	}
	defer pool.Close()

	return comm.Run(ctx, ranks, func(ctx context.Context, group comm.Group) error {
		sharded, err := trainSharded(ctx, group, zero.Config{Rule: adam, ChunkBytes: 8 << 10, Memory: pool})
		if err != nil || group.Rank() != 0 {
			return err
		}
		for step := 0; step < steps; step += 10 {
			fmt.Printf("step %2d: loss %.3f with GoMLX's Adam, %.3f sharded\n", step, plain.losses[step], sharded.losses[step])
		}
		fmt.Println("used the disk:", pool.Stats().Disk.In > 0)
		return nil
	})
}

func trainPlain() (r run, err error) {
	if r.model, err = newModel(); err != nil {
		return r, err
	}
	trainer := newTrainer(r.model, optimizer.Adam().LearningRate(rate).WeightDecay(decay).Done())
	for step := range steps {
		metrics, err := trainer.TrainStep(batch(step, 0, 1))
		if err != nil {
			return r, err
		}
		r.losses = append(r.losses, float64(tensors.ToScalar[float32](metrics[0])))
	}
	return r, nil
}

func trainSharded(ctx context.Context, group comm.Group, config zero.Config) (r run, err error) {
	if r.model, err = newModel(); err != nil {
		return r, err
	}
	optimizer, err := NewOptimizer(ctx, group, r.model, config)
	if err != nil {
		return r, err
	}
	defer optimizer.Abort()

	trainer := newTrainer(r.model, optimizer)
	for step := range steps {
		metrics, err := trainer.TrainStep(batch(step, group.Rank(), group.Size()))
		if err != nil {
			return r, err
		}
		if _, err := optimizer.Step(ctx); err != nil {
			return r, err
		}
		r.losses = append(r.losses, float64(tensors.ToScalar[float32](metrics[0]))/float64(group.Size()))
	}
	if err := group.Sum(ctx, r.losses); err != nil {
		return r, err
	}
	return r, optimizer.Close(ctx)
}
