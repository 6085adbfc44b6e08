package main

import (
	"context"
	"fmt"
	"io"

	"github.com/zeroshard/zeroshard/internal/adversarial"
	"github.com/zeroshard/zeroshard/internal/fashion"
	"github.com/zeroshard/zeroshard/internal/imageset"
)

type adversarialCommand struct {
	Model path `placeholder:"NAME|DIR" default:"small-cnn" help:"small-cnn, or an earlier run's folder to start from its weights."`
	Data  path `placeholder:"DIR" help:"Folder of IDX files, gzipped or not. Default: a built-in slice of Fashion-MNIST."`

	Train trainFlags `embed:"" set:"epochs=10" set:"batch=50" set:"lr=5e-3" set:"schedule=cyclic" set:"ranks=2" set:"offload=--out"` //nolint:staticcheck // Kong takes a tag for each variable.

	Method         string    `group:"Attack" placeholder:"NAME" default:"fgsm" enum:"fgsm,pgd,none" help:"The attack to train on: fgsm, pgd or none."`
	Eps            fraction  `group:"Attack" placeholder:"X" default:"0.1" help:"Most that an attack may change a pixel in [0,1], such as 0.1 or 8/255."`
	Alpha          *fraction `group:"Attack" placeholder:"X" help:"Size of an attack's step. Default: 1.25 eps for fgsm, eps/4 for pgd."`
	AttackSteps    *int      `group:"Attack" placeholder:"N" help:"Steps of --method pgd. Default: 7."`
	DeltaInit      *string   `group:"Attack" placeholder:"FROM" enum:"zero,random,previous" help:"Where an attack starts: zero, random or previous (the step before's perturbation). Default: random."`
	AttackBackward string    `group:"Attack" placeholder:"TO" default:"input" enum:"input,full" help:"An attack takes gradients of the input alone, or (full) of the weights too and then drops them. Both give the same bits."`
	EarlyStop      bool      `group:"Attack" help:"Stop, and keep the epoch before, when PGD-5 accuracy on a fixed batch drops by 20 points."`
}

func (c *adversarialCommand) Validate() error {
	var f faults
	c.Train.check(&f)
	if c.AttackSteps != nil {
		f.count("--attack-steps", *c.AttackSteps, maxCount)
		f.That(c.Method == "pgd", "--method", c.Method, "pgd for --attack-steps to apply")
	}
	f.That(c.Alpha == nil || c.Method != "none", "--method", c.Method, "fgsm or pgd for --alpha to apply")
	f.That(c.DeltaInit == nil || c.Method != "none", "--method", c.Method, "fgsm or pgd for --delta-init to apply")
	return f.Err()
}

func (c *adversarialCommand) settings() adversarial.Settings {
	s := adversarial.Settings{
		Settings: c.Train.settings("adversarial", c.Model, c.Data),
		Method:   c.Method, Eps: float64(c.Eps), DeltaInit: valueOr(c.DeltaInit, "random"), AttackBackward: c.AttackBackward, EarlyStop: c.EarlyStop,
	}
	switch c.Method {
	case "fgsm":
		s.AttackSteps, s.Alpha = 1, float64(valueOr(c.Alpha, 1.25*c.Eps))
	case "pgd":
		s.AttackSteps, s.Alpha = valueOr(c.AttackSteps, 7), float64(valueOr(c.Alpha, c.Eps/4))
	case "none":
		s.DeltaInit = "zero"
	}
	return s
}

func (c *adversarialCommand) Run(ctx context.Context, stdout io.Writer) error {
	settings, data := c.settings(), dataFolder(c.Data)
	progress := newProgress(stdout, fmt.Sprintf("Training %s on %s", c.Model, data.Name))
	defer progress.hide()
	summary, err := adversarial.Run(ctx, settings, data, progress)
	if err != nil {
		return progress.explain(ctx, err, settings.Out)
	}
	fmt.Fprintf(stdout, "\nclean accuracy   %s\n", percent(summary.CleanAccuracy))
	fmt.Fprintf(stdout, "PGD-%d accuracy  %s at eps %.4g\n", adversarial.ScoreSteps, percent(summary.PGDAccuracy), settings.Eps)
	printSummary(stdout, summary.Summary, settings.Out)
	return nil
}

func dataFolder(dir path) imageset.Folder {
	if dir == "" {
		return fashion.Slice()
	}
	return imageset.Dir(string(dir))
}
