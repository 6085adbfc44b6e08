// Ownrule fits a linear model with gradients written by hand and an update rule of its own, Adagrad. The rule's state
// is sharded and offloaded like that of the built-in rules.
package main

import (
	"context"
	"fmt"
	"log"
	"math"
	"os"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const ranks, features = 2, 50_000

var adagrad = optim.Custom{Name: "adagrad", LR: 0.5, States: 1, Update: func(p optim.Piece) {
	squares := p.State[0]
	for i, g := range p.Grad {
		squares[i] += g * g
		p.Weights[i] -= float32(p.LR * float64(g) / (math.Sqrt(float64(squares[i])) + 1e-10))
	}
}}

func main() {
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context) error {
	pool, err := offload.NewPool(offload.Budget{Host: 384 << 10, Dir: os.TempDir()})
	if err != nil {
		return err
	}
	defer pool.Close()
	specs := []zero.Spec{{Name: "weight", Shape: []int{features}}}
	config := zero.Config{Rule: adagrad, ChunkBytes: 16 << 10, Memory: pool}

	err = comm.Run(ctx, ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, specs, config)
		if err != nil {
			return err
		}
		defer engine.Abort()
		for step := range 21 {
			loss := []float64{0}
			if err := engine.Backward(ctx, func(pass *zero.Pass) error {
				return backward(ctx, pass, engine.Param("weight"), group.Rank(), &loss[0])
			}); err != nil {
				return err
			}
			if _, err := engine.Step(ctx); err != nil {
				return err
			}
			if err := group.Sum(ctx, loss); err != nil {
				return err
			}
			if group.Rank() == 0 && step%10 == 0 {
				fmt.Printf("step %2d: loss %.3f\n", step, loss[0]/ranks/features)
			}
		}
		return engine.Close(ctx)
	})
	fmt.Println("used the disk:", pool.Stats().Disk.In > 0)
	return err
}

// backward adds the gradient of (w·x − y)²/2 for each feature's own sample. It goes slab by slab, so that it needs no
// more than a chunk of the parameter in memory.
func backward(ctx context.Context, pass *zero.Pass, weight *zero.Param, rank int, loss *float64) error {
	feature := 0
	for _, slab := range weight.Slabs() {
		values := make([]float32, slab.Len())
		lease, err := slab.Acquire(ctx)
		if err != nil {
			return err
		}
		err = lease.ReadFloats(values)
		lease.Release()
		if err != nil {
			return err
		}
		for i, w := range values {
			x := float32(1 + rank)
			miss := w*x - float32(feature%5)/2*x
			values[i] = miss * x
			*loss += float64(miss*miss) / 2
			feature++
		}
		if err := pass.Add(slab, device.Floats(values)); err != nil {
			return err
		}
	}
	return nil
}
