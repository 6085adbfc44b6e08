// Command step times an optimizer step for bench/compare.py. It reads tensor shapes as one line of JSON, and then
// answers each further line with the seconds that a step took and the gradient's norm.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func main() {
	if err := serve(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func serve(ctx context.Context) error {
	requests := bufio.NewScanner(os.Stdin)
	requests.Scan()
	var shapes [][]int
	if err := json.Unmarshal(requests.Bytes(), &shapes); err != nil {
		return err
	}
	specs := make([]zero.Spec, len(shapes))
	for i, shape := range shapes {
		specs[i] = zero.Spec{Name: fmt.Sprint(i), Shape: shape, Init: func(dst []float32, _ int) error {
			fill(dst, 0.02)
			return nil
		}}
	}
	engine, err := zero.New(ctx, comm.Single(), specs, zero.Config{Rule: optim.NewAdamW(1e-4), Clip: clip.ByNorm(1)})
	if err != nil {
		return err
	}
	defer engine.Abort()
	for requests.Scan() {
		took, result, err := step(ctx, engine)
		if err != nil {
			return err
		}
		fmt.Println(took.Seconds(), result.GradNorm)
	}
	return errors.Join(requests.Err(), engine.Close(ctx))
}

// step writes every gradient in place before it starts the clock, as backward has in PyTorch.
func step(ctx context.Context, engine *zero.Engine) (time.Duration, zero.Result, error) {
	var start time.Time
	err := engine.Backward(ctx, func(pass *zero.Pass) error {
		var loans []*zero.Loan
		for _, p := range engine.Params() {
			for _, slab := range p.Slabs() {
				loan, err := pass.Borrow(slab)
				if err != nil {
					return err
				}
				grad, _ := loan.Buffer().HostFloats()
				fill(grad, 0.01)
				loans = append(loans, loan)
			}
		}
		start = time.Now()
		for _, loan := range loans {
			if err := loan.Commit(); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, zero.Result{}, err
	}
	result, err := engine.Step(ctx)
	err = errors.Join(err, engine.Wait(ctx))
	return time.Since(start), result, err
}

func fill(dst []float32, value float32) {
	for i := range dst {
		dst[i] = value
	}
}
