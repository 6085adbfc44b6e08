package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/data/fashion"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/adversarial"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/internal/train/launch"
)

type adversarialCommand struct {
	Model path `placeholder:"NAME|DIR" default:"small-cnn" help:"small-cnn, preactresnet18, a WideResNet such as wrn-28-10, resnet18, resnet34, resnet50, resnet101 or resnet152, with random weights; a run's folder or timm's; or a name on the Hugging Face hub, such as timm/resnet50.a1_in1k."`
	Data  path `placeholder:"DIR|FILE" help:"JPEG and PNG images in a folder for each class, or Parquet, CIFAR binary or IDX files. Default: a built-in slice of Fashion-MNIST."`

	Weights     path     `group:"Images and model" placeholder:"FILE" help:"A safetensors file of weights for --model."`
	Classes     *int     `group:"Images and model" placeholder:"N" help:"Classes of the model. A head with another number is replaced. Default: the data's."`
	Size        *int     `group:"Images and model" placeholder:"N" help:"Side of the model's images, in pixels. Default: the model's."`
	Augment     []string `group:"Images and model" placeholder:"NAME" help:"Random changes to training images: crop, flip, both, or none. Default: crop,flip for a ResNet, none for small-cnn."`
	EvalData    path     `group:"Images and model" placeholder:"DIR|FILE" help:"Held-out images for the final score. Default: the test split of --data, or else its training images."`
	EvalSamples *int     `group:"Images and model" placeholder:"N" help:"Images in the final score; 0 skips it. Default: for APGD, what a tenth of the training time allows; for PGD, 64 for a ResNet and all for small-cnn."`

	Train trainFlags `embed:"" set:"epochs=10" set:"batch=50" set:"lr=1e-4 for a pretrained ResNet, otherwise 5e-3" set:"schedule=cyclic" set:"ranks=2" set:"offload=--out"` //nolint:staticcheck // Kong takes a tag for each variable.

	Method         *string   `group:"Attack" placeholder:"NAME" enum:"nfgsm,fgsm,pgd,trades,none" help:"What to train on: nfgsm, fgsm, pgd, trades or none. Default: nfgsm, or fgsm with --delta-init."`
	Norm           string    `group:"Attack" placeholder:"NAME" default:"linf" enum:"linf,l2" help:"What --eps bounds: linf, the change to any pixel, or l2, the length of the whole change."`
	Eps            *fraction `group:"Attack" placeholder:"X" help:"Most that an attack may change an image in [0,1], such as 0.1 or 8/255. Default: 0.1, or 0.5 for l2."`
	Ramp           *float64  `group:"Attack" placeholder:"X" help:"Share of the run in which eps rises from 0. Default: 0.3, or 0 for fgsm."`
	Alpha          *fraction `group:"Attack" placeholder:"X" help:"Size of an attack's step. Default: eps for nfgsm, 1.25 eps for fgsm, otherwise eps/4."`
	AttackSteps    *int      `group:"Attack" placeholder:"N" help:"Steps of the attack. Default: 7 for pgd, 10 for trades."`
	Beta           *float64  `group:"Attack" placeholder:"X" help:"Weight of the divergence in the loss of trades. Default: 6."`
	DeltaInit      *string   `group:"Attack" placeholder:"FROM" enum:"zero,random,previous" help:"Where fgsm or pgd starts: zero, random or previous (the step before's perturbation). Default: random."`
	AttackBackward string    `group:"Attack" placeholder:"TO" default:"input" enum:"input,full" help:"An attack takes gradients of the input alone, or (full) of the weights too and then drops them. Both give the same bits."`
	AttackMode     *string   `group:"Attack" placeholder:"MODE" enum:"train,frozen,eval" help:"BatchNorm during an attack: train (the batch's statistics, which move the running ones), frozen (the batch's, which do not) or eval (the running ones). Default: train, or eval for trades."`

	AWP       float64 `group:"Weights" placeholder:"X" default:"0" help:"Take each gradient with the weights moved up the loss by this share of their norm, such as 0.01."`
	EMA       float64 `group:"Weights" placeholder:"X" default:"0" help:"Make the result a moving average of the weights with this decay, such as 0.995."`
	Recover   bool    `group:"Weights" default:"true" help:"When the model overfits to its attack, go back to the last robust weights and carry on with a stronger one. On unless --recover=false."`
	EarlyStop bool    `group:"Weights" help:"When PGD accuracy collapses, go back to the last robust weights and stop."`
}

// A method's defaults. Its step is a share of eps.
type method struct {
	steps             int
	alpha, ramp, beta float64
	start, mode       string
}

var methods = map[string]method{
	"nfgsm":  {steps: 1, alpha: 1, ramp: 0.3, start: "random", mode: "train"},
	"fgsm":   {steps: 1, alpha: 1.25, start: "random", mode: "train"},
	"pgd":    {steps: 7, alpha: 0.25, ramp: 0.3, start: "random", mode: "train"},
	"trades": {steps: 10, alpha: 0.25, ramp: 0.3, beta: 6, start: "random", mode: "eval"},
	"none":   {start: "zero", mode: "train"},
}

func (c *adversarialCommand) method() string {
	if c.DeltaInit != nil { // N-FGSM is its start.
		return valueOr(c.Method, "fgsm")
	}
	return valueOr(c.Method, "nfgsm")
}

var defaultEps = map[string]fraction{"linf": 0.1, "l2": 0.5}

// change checks the size of a change to an image.
func (f *faults) change(flag string, size fraction, norm string) {
	f.That(size <= 1 || norm != "linf", flag, size, "a number from 0 to 1, such as 0.1 or 8/255")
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
	f.change("--eps", valueOr(c.Eps, 0), c.Norm)
	f.change("--alpha", valueOr(c.Alpha, 0), c.Norm)
	f.number("--ramp", valueOr(c.Ramp, 0), 0, 1)
	f.count("--attack-steps", valueOr(c.AttackSteps, 1), maxCount)
	f.number("--beta", valueOr(c.Beta, 1), 1e-6, 1e6)
	f.number("--awp", c.AWP, 0, 1)
	f.That(c.EMA >= 0 && c.EMA < 1, "--ema", c.EMA, "at least 0 and below 1")
	applies := func(flag string, given bool, to ...string) {
		f.That(!given || slices.Contains(to, c.method()), "--method", c.method(), fmt.Sprintf("%s for %s to apply", english.WordSeries(to, "or"), flag))
	}
	applies("--attack-steps", c.AttackSteps != nil, "pgd", "trades")
	applies("--beta", c.Beta != nil, "trades")
	applies("--delta-init", c.DeltaInit != nil, "fgsm", "pgd")
	applies("--alpha", c.Alpha != nil, "nfgsm", "fgsm", "pgd", "trades")
	applies("--attack-mode", c.AttackMode != nil, "nfgsm", "fgsm", "pgd", "trades")
	return f.Err()
}

func (c *adversarialCommand) settings(processes launch.Processes, parsed *kong.Context) adversarial.Settings {
	m, eps := methods[c.method()], valueOr(c.Eps, defaultEps[c.Norm])
	return adversarial.Settings{
		Settings: c.Train.settings(processes, parsed, c.Model, c.Data, 10, "cyclic"),
		Weights:  string(c.Weights), Classes: valueOr(c.Classes, 0), Size: valueOr(c.Size, 0),
		Augment:  slices.DeleteFunc(c.Augment, func(name string) bool { return name == "none" }),
		EvalData: string(c.EvalData), EvalSamples: c.EvalSamples,
		Method: c.method(), Norm: attack.Norm(c.Norm), Eps: float64(eps), Ramp: valueOr(c.Ramp, m.ramp),
		Alpha: float64(valueOr(c.Alpha, fraction(m.alpha)*eps)), AttackSteps: valueOr(c.AttackSteps, m.steps), Beta: valueOr(c.Beta, m.beta),
		DeltaInit: valueOr(c.DeltaInit, m.start), AttackBackward: c.AttackBackward, AttackMode: valueOr(c.AttackMode, m.mode),
		AWP: c.AWP, EMA: c.EMA, Recover: c.Recover, EarlyStop: c.EarlyStop,
	}
}

func (c *adversarialCommand) Run(ctx context.Context, processes launch.Processes, p *progress, parsed *kong.Context) error {
	settings, data := c.settings(processes, parsed), dataFolder(c.Data)
	p.heading = fmt.Sprintf("Training %s on %s", c.Model, data.Name)
	summary, err := adversarial.Run(ctx, settings, data, p)
	if err != nil && !errors.Is(err, adversarial.ErrNotRobust) {
		return err
	}
	fmt.Fprintln(p.out)
	if a := summary.Accuracies; a != nil {
		fmt.Fprintln(p.out, robustLines(a.Whole, a.Source.Count(a.RobustImages)))
		if a.RobustImages < a.Available {
			fmt.Fprintf(p.out, "%17sFor a tighter figure, on all of them: zeroshard evaluate --model %s\n", "", train.Quoted(summary.Settings.Out))
		}
		fmt.Fprintf(p.out, "clean accuracy   %s\n", percent(a.Clean))
		fmt.Fprintf(p.out, "PGD-%d accuracy  %s at %s\n", adversarial.ScoreSteps, percent(a.PGD), a.Whole.Bound())
		fmt.Fprintf(p.out, "scored on        %s\n", a.Source.Count(a.Images))
	}
	printSummary(p.out, summary.Summary, summary.Settings.Out)
	return err
}

// robustLines words the robust accuracy of a score on some images.
func robustLines(score adversarial.Score, images string) string {
	interval := score.Interval()
	lines := fmt.Sprintf("robust accuracy  %s at %s (95%% interval %.1f–%.1f%%)\n%17sunder %s, on %s", percent(score.Robust()), score.Bound(),
		100*interval[0], 100*interval[1], "", english.WordSeries(score.Attacks(), "and"), images)
	if fallen := score.Masked(); fallen > 0 {
		lines += fmt.Sprintf("\n%17sWarning: Square, which takes no gradients, broke %d that the others could not. The model may mask its gradients, and be less robust still.", "", fallen)
	}
	return lines
}

func dataFolder(dir path) imageset.Folder {
	if dir == "" {
		return fashion.Slice()
	}
	return imageset.Dir(string(dir))
}
