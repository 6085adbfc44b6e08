// Command checkpoint times saving and loading GPT-2 small with AdamW's state, in turns with the disk alone: first within
// a memory budget, as finetune's --memory keeps it, and then with none. It needs about 8 GiB of disk.
package main

import (
	"cmp"
	"context"
	"flag"
	"fmt"
	"log"
	"os"
	"runtime"
	"runtime/debug"

	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const (
	budget      = 512 << 20
	noBudget    = 1 << 40
	targetShare = 0.7 // of the disk's speed
)

func main() {
	dir := flag.String("dir", ".", "a folder on the disk to measure")
	rounds := flag.Int("rounds", 5, "the rounds whose median is printed")
	flag.Parse()
	if *rounds < 1 {
		log.Fatal("-rounds must be 1 or more")
	}
	if err := run(context.Background(), *dir, *rounds); err != nil {
		log.Fatal(err)
	}
}

func run(ctx context.Context, parent string, rounds int) error {
	dir, err := os.MkdirTemp(parent, "checkpoint-bench-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(dir)
	var results []result
	for _, memory := range []int64{budget, noBudget} { // in this order, since a process's peak never falls
		r, err := measure(ctx, dir, memory, rounds)
		if err != nil {
			return err
		}
		results = append(results, r)
	}
	return report(os.Stdout, results)
}

// A result is all that was measured under one budget.
type result struct {
	budget, peak int64
	rounds       []round
}

func measure(ctx context.Context, dir string, memory int64, rounds int) (r result, err error) {
	job, err := gpt2()
	if err != nil {
		return r, err
	}
	resources := train.Resources{Memory: memory, OffloadDir: dir, Confine: func(heap int64, threads int) {
		debug.SetMemoryLimit(heap)
		runtime.GOMAXPROCS(threads)
	}}
	machine, err := train.NewMachine(ctx, resources.Spread(job, 1), resources, func(text string) { fmt.Println(text) })
	if err != nil {
		return r, err
	}
	err = machine.Run(ctx, func(ctx context.Context, w train.Worker) error {
		for range rounds {
			timed, err := timeRound(ctx, w.Engine, w.Pool, dir)
			if err != nil {
				return err
			}
			r.rounds = append(r.rounds, timed)
		}
		return nil
	})
	if err := cmp.Or(err, machine.Close()); err != nil {
		return r, err
	}
	r.budget = memory
	r.peak, err = system.PeakResident()
	return r, err
}

// gpt2 returns finetune's job at its defaults, with random weights, so that the pool is as large as it would be there.
func gpt2() (job sizing.Job, err error) {
	var model language.Model
	if model.Config, err = lm.ParseConfig([]byte(`{"model_type": "gpt2"}`)); err != nil {
		return job, err
	}
	if model.Net, err = lm.New(model.Config, lm.Options{}); err != nil {
		return job, err
	}
	specs := model.Specs(0)
	for i, spec := range specs {
		specs[i].Init = nn.Uniform(spec.Name, 0, 0.02).Init
	}
	job = sizing.Job{Config: zero.Config{Rule: optim.NewAdamW(1e-4)}, Passes: 1}
	job.Workload, err = lmsizing.Training(&model, specs, lmsizing.Windows(8, 256), lmsizing.Passes{})
	return job, err
}
