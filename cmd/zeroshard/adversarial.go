package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/data/fashion"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/train/adversarial"
	"github.com/zeroshard/zeroshard/internal/train/launch"
)

type adversarialCommand struct {
	Model path `placeholder:"NAME|DIR" default:"small-cnn" help:"small-cnn; resnet18, resnet34, resnet50, resnet101 or resnet152, with random weights; a run's folder or timm's; or a name on the Hugging Face hub, such as timm/resnet50.a1_in1k."`
	Data  path `placeholder:"DIR|FILE" help:"JPEG and PNG images in a folder for each class, or Parquet, CIFAR binary or IDX files. Default: a built-in slice of Fashion-MNIST."`

	Weights     path     `group:"Images and model" placeholder:"FILE" help:"A safetensors file of weights for --model."`
	Classes     *int     `group:"Images and model" placeholder:"N" help:"Classes of the model. A head with another number is replaced. Default: the data's."`
	Size        *int     `group:"Images and model" placeholder:"N" help:"Side of the model's images, in pixels. Default: the model's."`
	Augment     []string `group:"Images and model" placeholder:"NAME" help:"Random changes to training images: crop, flip, both, or none. Default: crop,flip for a ResNet, none for small-cnn."`
	EvalData    path     `group:"Images and model" placeholder:"DIR|FILE" help:"Held-out images for the final score. Default: the test split of --data, or else its training images."`
	EvalSamples *int     `group:"Images and model" placeholder:"N" help:"Images in the final score; 0 skips it. Default: 64 for a ResNet, all for small-cnn."`

	Train trainFlags `embed:"" set:"epochs=10" set:"batch=50" set:"lr=1e-4 for a pretrained ResNet, otherwise 5e-3" set:"schedule=cyclic" set:"ranks=2" set:"offload=--out"` //nolint:staticcheck // Kong takes a tag for each variable.

	Method         string    `group:"Attack" placeholder:"NAME" default:"fgsm" enum:"fgsm,pgd,none" help:"The attack to train on: fgsm, pgd or none."`
	Eps            fraction  `group:"Attack" placeholder:"X" default:"0.1" help:"Most that an attack may change a pixel in [0,1], such as 0.1 or 8/255."`
	Alpha          *fraction `group:"Attack" placeholder:"X" help:"Size of an attack's step. Default: 1.25 eps for fgsm, eps/4 for pgd."`
	AttackSteps    *int      `group:"Attack" placeholder:"N" help:"Steps of --method pgd. Default: 7."`
	DeltaInit      *string   `group:"Attack" placeholder:"FROM" enum:"zero,random,previous" help:"Where an attack starts: zero, random or previous (the step before's perturbation). Default: random."`
	AttackBackward string    `group:"Attack" placeholder:"TO" default:"input" enum:"input,full" help:"An attack takes gradients of the input alone, or (full) of the weights too and then drops them. Both give the same bits."`
	AttackMode     *string   `group:"Attack" placeholder:"MODE" enum:"train,frozen,eval" help:"BatchNorm during an attack: train (the batch's statistics, which move the running ones), frozen (the batch's, which do not) or eval (the running ones). Default: train."`
	EarlyStop      bool      `group:"Attack" help:"Stop, and keep the epoch before, when PGD-5 accuracy on a fixed batch drops by 20 points."`
}

func (c *adversarialCommand) Validate() error {
	var f faults
	c.Train.check(&f, "cyclic", adversarial.ScratchLR)
	f.That(within(valueOr(c.Classes, 2), 2, maxCount), "--classes", valueOr(c.Classes, 2), fmt.Sprint("from 2 to ", maxCount))
	f.count("--size", valueOr(c.Size, 1), maxCount)
	f.That(valueOr(c.EvalSamples, 0) >= 0, "--eval-samples", valueOr(c.EvalSamples, 0), "0 or more")
	augment := strings.Join(c.Augment, ",")
	f.That(c.Augment == nil || slices.Contains([]string{"crop", "flip", "crop,flip", "flip,crop", "none"}, augment),
		"--augment", strconv.Quote(augment), "crop, flip, crop,flip or none")
	if c.AttackSteps != nil {
		f.count("--attack-steps", *c.AttackSteps, maxCount)
		f.That(c.Method == "pgd", "--method", c.Method, "pgd for --attack-steps to apply")
	}
	f.That(c.Alpha == nil || c.Method != "none", "--method", c.Method, "fgsm or pgd for --alpha to apply")
	f.That(c.DeltaInit == nil || c.Method != "none", "--method", c.Method, "fgsm or pgd for --delta-init to apply")
	f.That(c.AttackMode == nil || c.Method != "none", "--method", c.Method, "fgsm or pgd for --attack-mode to apply")
	return f.Err()
}

func (c *adversarialCommand) settings(processes launch.Processes, parsed *kong.Context) adversarial.Settings {
	s := adversarial.Settings{
		Settings: c.Train.settings(processes, parsed, c.Model, c.Data, 10, "cyclic"),
		Weights:  string(c.Weights), Classes: valueOr(c.Classes, 0), Size: valueOr(c.Size, 0),
		Augment:  slices.DeleteFunc(c.Augment, func(name string) bool { return name == "none" }),
		EvalData: string(c.EvalData), EvalSamples: c.EvalSamples,
		Method: c.Method, Eps: float64(c.Eps), DeltaInit: valueOr(c.DeltaInit, "random"),
		AttackBackward: c.AttackBackward, AttackMode: valueOr(c.AttackMode, "train"), EarlyStop: c.EarlyStop,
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

func (c *adversarialCommand) Run(ctx context.Context, processes launch.Processes, p *progress, parsed *kong.Context) error {
	settings, data := c.settings(processes, parsed), dataFolder(c.Data)
	p.heading = fmt.Sprintf("Training %s on %s", c.Model, data.Name)
	summary, err := adversarial.Run(ctx, settings, data, p)
	if err != nil {
		return err
	}
	fmt.Fprintln(p.out)
	if score := summary.Accuracies; score != nil {
		fmt.Fprintf(p.out, "clean accuracy   %s\n", percent(score.Clean))
		fmt.Fprintf(p.out, "PGD-%d accuracy  %s at eps %.4g\n", adversarial.ScoreSteps, percent(score.PGD), settings.Eps)
		fmt.Fprintf(p.out, "scored on        %s\n", score.Source.Count(score.Images))
	}
	printSummary(p.out, summary.Summary, summary.Settings.Out)
	return nil
}

func dataFolder(dir path) imageset.Folder {
	if dir == "" {
		return fashion.Slice()
	}
	return imageset.Dir(string(dir))
}
