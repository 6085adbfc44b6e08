// Command step times an optimizer step for bench/compare.py. It reads tensor shapes as one line of JSON, and then
// answers each further line with the seconds that a step took and the gradient's norm.
package main

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

var eager = flag.Bool("eager", false, "hand each gradient over as soon as it is written, as a backward pass does")

func main() {
	flag.Parse()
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
		took, result, err := step(ctx, engine, *eager)
		if err != nil {
			return err
		}
		fmt.Println(took.Seconds(), result.GradNorm)
	}
	return errors.Join(requests.Err(), engine.Close(ctx))
}

// step returns the time that a step spends in the engine, which leaves out the writing of gradients in place. Unless
// eager, all are written before the first is handed over, so that the norm finds none of them in cache.
func step(ctx context.Context, engine *zero.Engine, eager bool) (time.Duration, zero.Result, error) {
	var took time.Duration
	timed := func(call func() error) error {
		defer func(start time.Time) { took += time.Since(start) }(time.Now())
		return call()
	}
	pass, err := engine.Begin(ctx)
	if err != nil {
		return 0, zero.Result{}, err
	}
	var loans []*zero.Loan
	for _, p := range engine.Params() {
		for _, slab := range p.Slabs() {
			loan, err := pass.Borrow(slab)
			if err != nil {
				return 0, zero.Result{}, err
			}
			grad, _ := loan.Buffer().HostFloats()
			if fill(grad, 0.01); eager {
				pass.Fail(timed(loan.Commit))
			} else {
				loans = append(loans, loan)
			}
		}
	}
	var result zero.Result
	err = timed(func() (err error) {
		for _, loan := range loans {
			pass.Fail(loan.Commit())
		}
		if err := pass.End(ctx); err != nil {
			return err
		}
		result, err = engine.Step(ctx)
		return errors.Join(err, engine.Wait(ctx))
	})
	return took, result, err
}

func fill(dst []float32, value float32) {
	for i := range dst {
		dst[i] = value
	}
}
