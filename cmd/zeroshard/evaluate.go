package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"os"
	"runtime"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/adversarial"
	"github.com/zeroshard/zeroshard/internal/finetune"
	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/internal/pretrained"
	"github.com/zeroshard/zeroshard/internal/train"
)

type evaluateCommand struct {
	Model path `placeholder:"NAME|DIR" required:"" help:"A finished run's folder; or a language model or adapter, as a folder or a name on the Hugging Face hub."`
	Data  path `placeholder:"FILE|DIR" help:"For a classifier, a folder of IDX files, of which the test split is read (default: a built-in slice of Fashion-MNIST). For a language model, data as finetune takes it."`

	Eps         []fraction `group:"Classifiers" placeholder:"X" default:"0.1" help:"Bounds on the change to a pixel, each scored by itself, such as 0.05,0.1,8/255."`
	AttackSteps int        `group:"Classifiers" placeholder:"N" default:"20" help:"Steps of PGD, each of eps/4."`
	Restarts    int        `group:"Classifiers" placeholder:"N" default:"1" help:"Random starts. An image is robust only if it is right when clean and after every one."`
	Samples     *int       `group:"Classifiers" placeholder:"N" help:"Score only the first N images. Default: all."`
	Seed        uint64     `group:"Classifiers" placeholder:"N" default:"0" help:"Fixes the random starts."`

	Text      textFlags `embed:""`
	Batch     int       `group:"Text" placeholder:"N" default:"8" help:"Samples for each rank at a time."`
	Precision string    `group:"Text" placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16" help:"What the model computes in: float32, bfloat16 or float16."`
	Prompt    string    `group:"Text" placeholder:"TEXT" help:"Print the greedy completion of this."`
	Chat      bool      `group:"Text" help:"Put --prompt to the model as a user's message, through its chat template."`
	MaxTokens int       `group:"Text" placeholder:"N" default:"40" help:"The most tokens in the completion."`

	Ranks     *int          `group:"Engine" placeholder:"N" help:"Ranks to share the data among. Default: 1 for a language model, otherwise one for each processor."`
	Device    string        `group:"Engine" placeholder:"NAME" default:"cpu" help:"Only cpu is supported."`
	Resources resourceFlags `embed:"" set:"offload=the system's temporary folder"`
}

// language reports whether the model is to be taken for a language model. One that is not a folder can only be that,
// unless nothing is asked of it that would make sense for one.
func (c *evaluateCommand) language() bool {
	_, absent := os.Stat(string(c.Model))
	return pretrained.Recognises(string(c.Model)) || absent != nil && (c.Data != "" || c.Prompt != "")
}

func (c *evaluateCommand) Validate(given *kong.Context) error {
	var f faults
	f.That(len(c.Eps) > 0, "--eps", "empty", "one or more numbers")
	f.count("--attack-steps", c.AttackSteps, maxCount)
	f.count("--restarts", c.Restarts, maxCount)
	f.count("--samples", valueOr(c.Samples, 1), math.MaxInt32)
	c.Text.check(&f)
	f.count("--batch", c.Batch, maxCount)
	f.count("--max-tokens", c.MaxTokens, maxCount)
	f.That(!c.Chat || c.Prompt != "", "--prompt", "absent", "given for --chat to apply")
	f.machine(valueOr(c.Ranks, 1), c.Device)

	otherGroup, otherKind := "Text", "a language model"
	if c.language() {
		otherGroup, otherKind = "Classifiers", "an image classifier"
		f.That(c.Data != "" || c.Prompt != "", "--data", "absent", "given for a language model, or else --prompt")
	}
	for _, part := range given.Path {
		if flag := part.Flag; flag != nil && flag.Group != nil && flag.Group.Key == otherGroup {
			f.That(false, "--model", c.Model, fmt.Sprintf("%s for --%s to apply", otherKind, flag.Name))
		}
	}
	return f.Err()
}

func (c *evaluateCommand) Run(ctx context.Context, stdout io.Writer) error {
	evaluate := c.classifier
	if c.language() {
		evaluate = c.languageModel
	}
	err := evaluate(ctx, newProgress(stdout, ""), c.Resources.resources(os.TempDir()))
	if err != nil && ctx.Err() != nil {
		return errInterrupted
	}
	return err
}

func (c *evaluateCommand) languageModel(ctx context.Context, p *progress, resources train.Resources) error {
	outcome, err := finetune.Evaluate(ctx, finetune.Trial{
		Model: string(c.Model), Data: string(c.Data), Reading: c.Text.reading(), Batch: c.Batch, Ranks: valueOr(c.Ranks, 1),
		Precision: train.Precisions[c.Precision], Resources: resources, Prompt: c.Prompt, Chat: c.Chat, MaxTokens: c.MaxTokens,
	}, p)
	if err != nil {
		return err
	}
	if c.Data != "" {
		fmt.Fprintf(p.out, "eval_loss   %.4f over %d tokens\nperplexity  %.2f\n", outcome.Loss, outcome.Tokens, math.Exp(outcome.Loss))
	}
	if c.Prompt != "" {
		fmt.Fprintf(p.out, "%s%s%s\n", c.Prompt, map[bool]string{true: "\n\n"}[c.Chat], outcome.Completion)
	}
	return nil
}

func (c *evaluateCommand) classifier(ctx context.Context, p *progress, resources train.Resources) error {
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

	fmt.Fprintf(p.out, "Scoring %s on %d test images of %s.\n\n", c.Model, set.Len(), data.Name)
	ranks := valueOr(c.Ranks, min(runtime.GOMAXPROCS(0), comm.MaxRanks))
	for i, eps := range c.Eps {
		trial := adversarial.Trial{Eps: float64(eps), Steps: c.AttackSteps, Restarts: c.Restarts, Seed: c.Seed}
		score, err := adversarial.Evaluate(ctx, model, set, trial, ranks, resources, p.Note)
		if err != nil {
			return err
		}
		if i == 0 {
			fmt.Fprintf(p.out, "%-17s%s\n", "clean accuracy", percent(score.Clean))
		}
		fmt.Fprintf(p.out, "%-16s %s at eps %.4g\n", fmt.Sprintf("PGD-%d accuracy", c.AttackSteps), percent(score.Robust), eps)
	}
	return nil
}
