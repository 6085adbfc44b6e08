package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"runtime"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/adversarial"
	"github.com/zeroshard/zeroshard/internal/imageset"
)

type evaluateCommand struct {
	Model       path       `placeholder:"DIR" required:"" help:"A finished run's folder."`
	Data        path       `placeholder:"DIR" help:"Folder of IDX files, of which the test split is read. Default: a built-in slice of Fashion-MNIST."`
	Eps         []fraction `placeholder:"X" default:"0.1" help:"Bounds on the change to a pixel, each scored by itself, such as 0.05,0.1,8/255."`
	AttackSteps int        `placeholder:"N" default:"20" help:"Steps of PGD, each of eps/4."`
	Restarts    int        `placeholder:"N" default:"1" help:"Random starts. An image is robust only if it is right when clean and after every one."`
	Samples     *int       `placeholder:"N" help:"Score only the first N images. Default: all."`
	Seed        uint64     `placeholder:"N" default:"0" help:"Fixes the random starts."`
	Ranks       *int       `placeholder:"N" help:"Ranks to share the images among, which does not change the score. Default: one for each processor."`
	Device      string     `placeholder:"NAME" default:"cpu" help:"Only cpu is supported."`
}

func (c *evaluateCommand) Validate() error {
	var f faults
	f.That(len(c.Eps) > 0, "--eps", "empty", "one or more numbers")
	f.count("--attack-steps", c.AttackSteps, maxCount)
	f.count("--restarts", c.Restarts, maxCount)
	f.count("--samples", valueOr(c.Samples, 1), math.MaxInt32)
	f.machine(valueOr(c.Ranks, 1), c.Device)
	return f.Err()
}

func (c *evaluateCommand) Run(ctx context.Context, stdout io.Writer) error {
	data := dataFolder(c.Data)
	set, err := data.Load(imageset.Test)
	if err != nil {
		return err
	}
	set = set.First(valueOr(c.Samples, set.Len()))
	model, err := adversarial.OpenModel(string(c.Model), data.Name, set)
	if err != nil {
		return err
	}
	defer model.Close()

	fmt.Fprintf(stdout, "Scoring %s on %d test images of %s.\n\n", c.Model, set.Len(), data.Name)
	for i, eps := range c.Eps {
		trial := adversarial.Trial{Eps: float64(eps), Steps: c.AttackSteps, Restarts: c.Restarts, Seed: c.Seed}
		score, err := adversarial.Evaluate(ctx, model, set, trial, valueOr(c.Ranks, min(runtime.GOMAXPROCS(0), comm.MaxRanks)))
		if ctx.Err() != nil {
			return errInterrupted
		}
		if err != nil {
			return err
		}
		if i == 0 {
			fmt.Fprintf(stdout, "%-17s%s\n", "clean accuracy", percent(score.Clean))
		}
		fmt.Fprintf(stdout, "%-16s %s at eps %.4g\n", fmt.Sprintf("PGD-%d accuracy", c.AttackSteps), percent(score.Robust), eps)
	}
	return nil
}
