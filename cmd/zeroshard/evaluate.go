package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"slices"

	"github.com/alecthomas/kong"
	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/adversarial"
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/internal/train/finetune"
	"github.com/zeroshard/zeroshard/internal/train/launch"
)

type evaluateCommand struct {
	Model path    `placeholder:"NAME|DIR" required:"" help:"A classifier, a language model or an adapter: a finished run's folder, another folder, or a name on the Hugging Face hub."`
	Data  path    `placeholder:"FILE|DIR" help:"For a classifier, images as adversarial takes them, of which the test split is read if there is one. For a language model, data as finetune takes it. Default, without --prompt: a run's --eval-data or --data; for another classifier, a built-in slice of Fashion-MNIST."`
	Seed  *uint64 `placeholder:"N" help:"Fixes an attack's random starts, or the draws of --temperature. Default: 0."`

	Weights     path       `group:"Classifiers" placeholder:"FILE" help:"A safetensors file of weights for --model, which may then be an architecture, such as resnet50."`
	Attack      string     `group:"Classifiers" placeholder:"NAME" default:"apgd" enum:"pgd,apgd,auto" help:"pgd alone; apgd, which adds APGD-CE and targeted APGD at up to 50 times the cost; or auto, which adds Square too."`
	Norm        string     `group:"Classifiers" placeholder:"NAME" default:"linf" enum:"linf,l2" help:"What --eps bounds: linf or l2. For a run, its own takes the place of the default."`
	Eps         []fraction `group:"Classifiers" placeholder:"X" help:"Bounds on the change to an image, each scored by itself, such as 0.05,0.1,8/255. Default: a run's own; otherwise 0.1, or 0.5 for l2."`
	AttackSteps int        `group:"Classifiers" placeholder:"N" default:"20" help:"Steps of PGD, each of eps/4."`
	Restarts    int        `group:"Classifiers" placeholder:"N" default:"1" help:"Random starts of PGD. An image is robust only if it is right when clean and after every one."`
	Samples     *int       `group:"Classifiers" placeholder:"N" help:"Score only N images, spread evenly over the set. Default: all."`
	Size        *int       `group:"Classifiers" placeholder:"N" help:"Side to which images are resized. Default: the model's."`

	Text        textFlags `embed:""`
	Batch       int       `group:"Text" placeholder:"N" default:"8" help:"Samples for each rank at a time."`
	Precision   string    `group:"Text" placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16" help:"What the model computes in: float32, bfloat16 or float16."`
	Quantize    *string   `group:"Text" placeholder:"TYPE" enum:"nf4" help:"nf4 keeps the linear layers in 4 bits, as finetune does."`
	Prompt      string    `group:"Text" placeholder:"TEXT" help:"Print the completion of this, as it is made."`
	Chat        bool      `group:"Text" help:"Put --prompt to the model as a user's message, through its chat template."`
	System      string    `group:"Text" placeholder:"TEXT" help:"A system message to go before that. Default: the template's own, if it has one."`
	MaxTokens   *int      `group:"Text" placeholder:"N" help:"The most tokens in the completion. Default: 40, or with --chat 512."`
	Temperature float64   `group:"Text" placeholder:"X" default:"0" help:"Draw each token from the model's distribution, with its logits divided by X. At 0 the likeliest is taken."`

	Ranks     *int          `group:"Engine" placeholder:"N" help:"Ranks to share the data among. Default: those of mpirun or srun; without them, 1 for a language model or on a GPU, otherwise one for each processor, as far as memory allows."`
	Resources resourceFlags `embed:"" set:"offload=the system's temporary folder"`
}

func (c *evaluateCommand) Validate() error {
	var f faults
	f.That(c.Eps == nil || len(c.Eps) > 0, "--eps", "empty", "one or more numbers")
	for _, eps := range c.Eps {
		f.change("--eps", eps, c.Norm)
	}
	f.count("--attack-steps", c.AttackSteps, maxCount)
	f.count("--restarts", c.Restarts, maxCount)
	f.count("--samples", valueOr(c.Samples, 1), math.MaxInt32)
	f.count("--size", valueOr(c.Size, 1), maxCount)
	c.Text.check(&f)
	f.count("--batch", c.Batch, maxCount)
	f.count("--max-tokens", valueOr(c.MaxTokens, 1), maxCount)
	f.NonNegative("--temperature", c.Temperature)
	c.Resources.check(&f, valueOr(c.Ranks, 1))
	return f.Err()
}

func (c *evaluateCommand) Run(ctx context.Context, processes launch.Processes, p *progress, parsed *kong.Context) (err error) {
	resources := c.Resources.resources(processes, os.TempDir())
	defer func() { err = cmp.Or(err, resources.Close()) }()
	if err := resources.Open(ctx, valueOr(c.Ranks, 1)); err != nil {
		return err
	}
	var text bool
	err = processes.LeadThenFollow(ctx, "the finding of the model", func() (err error) {
		text, err = c.settleKind(ctx, groupedFlags(parsed))
		return err
	})
	if err != nil {
		return err
	}
	if text {
		return c.languageModel(ctx, p, resources)
	}
	return c.classifier(ctx, p, resources)
}

func (c *evaluateCommand) languageModel(ctx context.Context, p *progress, resources train.Resources) error {
	opening, tokens, begun := c.Prompt, 40, false
	if c.Chat {
		opening, tokens = c.Prompt+"\n\n", 512
	}
	err := finetune.Evaluate(ctx, finetune.Evaluation{
		Model: string(c.Model), Data: string(c.Data), Reading: c.Text.reading(), Batch: c.Batch, Ranks: valueOr(c.Ranks, 1),
		Precision: train.Precisions[c.Precision], Quantize: valueOr(c.Quantize, ""), Resources: resources,
		Prompt: c.Prompt, Chat: c.Chat, System: c.System, MaxTokens: valueOr(c.MaxTokens, tokens), Temperature: c.Temperature, Seed: valueOr(c.Seed, 0),
		Scored: func(loss float64, tokens int64) {
			fmt.Fprintf(p.out, "eval_loss   %.4f over %d tokens\nperplexity  %.2f\n", loss, tokens, math.Exp(loss))
		},
		Say: func(text string) {
			fmt.Fprint(p.out, opening, text)
			opening, begun = "", true
		},
	}, p)
	if begun {
		fmt.Fprintln(p.out)
	}
	return err
}

func (c *evaluateCommand) classifier(ctx context.Context, p *progress, resources train.Resources) error {
	e := adversarial.Evaluation{
		Model: string(c.Model), Weights: string(c.Weights), Data: dataFolder(c.Data), Size: valueOr(c.Size, 0), Samples: valueOr(c.Samples, 0),
		Ranks: valueOr(c.Ranks, 0), Resources: resources,
	}
	if c.Eps == nil {
		c.Eps = []fraction{defaultEps[c.Norm]}
	}
	for _, eps := range c.Eps {
		e.Trials = append(e.Trials, adversarial.Trial{
			Norm: attack.Norm(c.Norm), Eps: float64(eps), Steps: c.AttackSteps, Restarts: c.Restarts, Suite: adversarial.Suites[c.Attack], Seed: valueOr(c.Seed, 0),
		})
	}
	first := true
	return adversarial.Evaluate(ctx, e, p, func(score adversarial.Score) {
		if first {
			p.Note(fmt.Sprintf("%-17s%s", "clean accuracy", percent(score.Clean())))
		}
		first = false
		p.Note(fmt.Sprintf("%-16s %s at %s", fmt.Sprintf("PGD-%d accuracy", score.Steps), percent(score.PGD()), score.Bound()))
		if score.Suite != nil {
			p.Note(robustLines(score, english.Plural(score.Images, "image", "")))
		}
	})
}

// settleKind reports whether the model is a language model, or else a classifier, and checks that the flags suit that.
func (c *evaluateCommand) settleKind(ctx context.Context, given []*kong.Flag) (text bool, err error) {
	model := string(c.Model)
	if _, err := os.Stat(model); errors.Is(err, os.ErrNotExist) && !vision.Recognises(model) {
		if c.Data == "" && c.Prompt == "" {
			return false, fmt.Errorf("there is no folder %s; give --model a finished run's, or for a model on the hub add --data or --prompt", model)
		}
		if model, err = hub.Resolve(ctx, model, hub.ConfigOnly, nil); err != nil {
			return false, err
		}
	}
	text = !vision.Recognises(model) && (language.Recognises(model) || c.suggestsLanguage(given))
	if err := c.checkKind(text, given); err != nil {
		return false, usageError{err}
	}
	return text, nil
}

// suggestsLanguage goes by the flags, so that the error for a model whose files say nothing is about the kind of model
// that the user had in mind.
func (c *evaluateCommand) suggestsLanguage(given []*kong.Flag) bool {
	gave := func(group string) bool {
		return slices.ContainsFunc(given, func(flag *kong.Flag) bool { return flag.Group.Key == group })
	}
	data, err := os.Stat(string(c.Data))
	return gave("Text") || !gave("Classifiers") && err == nil && !data.IsDir()
}

func (c *evaluateCommand) checkKind(text bool, given []*kong.Flag) error {
	var f faults
	otherGroup, otherKind := "Text", "a language model"
	if text {
		otherGroup, otherKind = "Classifiers", "an image classifier"
		f.That(c.Data != "" || c.Prompt != "", "--data", "absent", "given for a language model, or else --prompt")
		f.That(c.Seed == nil || c.Temperature > 0, "--temperature", c.Temperature, "above 0 for --seed to apply")
	}
	for _, flag := range given {
		switch {
		case flag.Group.Key == otherGroup:
			f.That(false, "--model", c.Model, fmt.Sprintf("%s for --%s to apply", otherKind, flag.Name))
		case flag.Name == "seq", flag.Name == "text-field", flag.Name == "batch":
			f.That(c.Data != "", "--data", "absent", fmt.Sprintf("given for --%s to apply", flag.Name))
		case flag.Name == "system":
			f.That(c.Chat, "--chat", "absent", "given for --system to apply")
		case flag.Name == "chat", flag.Name == "max-tokens", flag.Name == "temperature":
			f.That(c.Prompt != "", "--prompt", "absent", fmt.Sprintf("given for --%s to apply", flag.Name))
		}
	}
	return f.Err()
}

// groupedFlags returns the flags that were given, of those that are in a group.
func groupedFlags(parsed *kong.Context) (given []*kong.Flag) {
	for _, part := range parsed.Path {
		if part.Flag != nil && part.Flag.Group != nil {
			given = append(given, part.Flag)
		}
	}
	return given
}
