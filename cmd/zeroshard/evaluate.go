package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"math"
	"os"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/ranks/launch"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/adversarial"
	"github.com/zeroshard/zeroshard/internal/train/finetune"
)

type evaluateCommand struct {
	Model path `placeholder:"NAME|DIR" required:"" help:"A classifier, a language model or an adapter: a finished run's folder, another folder, or a name on the Hugging Face hub."`
	Data  path `placeholder:"FILE|DIR" help:"For a classifier, images as adversarial takes them, of which the test split is read if there is one. For a language model, data as finetune takes it. Default, without --prompt: a run's --eval-data or --data; for another classifier, a built-in slice of Fashion-MNIST."`

	Weights     path       `group:"Classifiers" placeholder:"FILE" help:"A safetensors file of weights for --model, which may then be an architecture, such as resnet50."`
	Eps         []fraction `group:"Classifiers" placeholder:"X" default:"0.1" help:"Bounds on the change to a pixel, each scored by itself, such as 0.05,0.1,8/255. For a run, its own takes the place of the default."`
	AttackSteps int        `group:"Classifiers" placeholder:"N" default:"20" help:"Steps of PGD, each of eps/4."`
	Restarts    int        `group:"Classifiers" placeholder:"N" default:"1" help:"Random starts. An image is robust only if it is right when clean and after every one."`
	Samples     *int       `group:"Classifiers" placeholder:"N" help:"Score only N images, spread evenly over the set. Default: all."`
	Size        *int       `group:"Classifiers" placeholder:"N" help:"Side to which images are resized. Default: the model's."`
	Seed        uint64     `group:"Classifiers" placeholder:"N" default:"0" help:"Fixes the random starts."`

	Text      textFlags `embed:""`
	Batch     int       `group:"Text" placeholder:"N" default:"8" help:"Samples for each rank at a time."`
	Precision string    `group:"Text" placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16" help:"What the model computes in: float32, bfloat16 or float16."`
	Prompt    string    `group:"Text" placeholder:"TEXT" help:"Print the greedy completion of this."`
	Chat      bool      `group:"Text" help:"Put --prompt to the model as a user's message, through its chat template."`
	MaxTokens int       `group:"Text" placeholder:"N" default:"40" help:"The most tokens in the completion."`

	Ranks     *int          `group:"Engine" placeholder:"N" help:"Ranks to share the data among. Default: those of mpirun or srun; without them, 1 for a language model or on a GPU, otherwise one for each processor, as far as memory allows."`
	Resources resourceFlags `embed:"" set:"offload=the system's temporary folder"`
}

func (c *evaluateCommand) Validate() error {
	var f faults
	f.That(len(c.Eps) > 0, "--eps", "empty", "one or more numbers")
	f.count("--attack-steps", c.AttackSteps, maxCount)
	f.count("--restarts", c.Restarts, maxCount)
	f.count("--samples", valueOr(c.Samples, 1), math.MaxInt32)
	f.count("--size", valueOr(c.Size, 1), maxCount)
	c.Text.check(&f)
	f.count("--batch", c.Batch, maxCount)
	f.count("--max-tokens", c.MaxTokens, maxCount)
	c.Resources.check(&f, valueOr(c.Ranks, 1))
	return f.Err()
}

func (c *evaluateCommand) Run(ctx context.Context, processes launch.Crew, stdout io.Writer, parsed *kong.Context) error {
	resources := c.Resources.resources(processes, os.TempDir())
	err := c.evaluate(ctx, newProgress(stdout, ""), &resources, parsed)
	if err = cmp.Or(err, resources.Close()); err != nil && launch.Interrupted(ctx) {
		return errInterrupted
	}
	return err
}

func (c *evaluateCommand) evaluate(ctx context.Context, p *progress, resources *train.Resources, parsed *kong.Context) error {
	if err := resources.Open(ctx, valueOr(c.Ranks, 1)); err != nil {
		return err
	}
	var language bool
	err := resources.Crew.LeadThenFollow(ctx, "the finding of the model", func() (err error) {
		language, err = c.settleKind(ctx, groupedFlags(parsed))
		return err
	})
	if err != nil {
		return err
	}
	if language {
		return c.languageModel(ctx, p, *resources)
	}
	return c.classifier(ctx, p, *resources)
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
	e := adversarial.Evaluation{
		Model: string(c.Model), Weights: string(c.Weights), Data: dataFolder(c.Data), Size: valueOr(c.Size, 0), Samples: valueOr(c.Samples, 0),
		Ranks: valueOr(c.Ranks, 0), Resources: resources,
	}
	for _, eps := range c.Eps {
		e.Trials = append(e.Trials, adversarial.Trial{Eps: float64(eps), Steps: c.AttackSteps, Restarts: c.Restarts, Seed: c.Seed})
	}
	first := true
	return adversarial.Evaluate(ctx, e, p, func(trial adversarial.Trial, score adversarial.Score) {
		if first {
			p.Note(fmt.Sprintf("%-17s%s", "clean accuracy", percent(score.Clean)))
		}
		first = false
		p.Note(fmt.Sprintf("%-16s %s at eps %.4g", fmt.Sprintf("PGD-%d accuracy", trial.Steps), percent(score.Robust), trial.Eps))
	})
}
