package main

import (
	"context"
	"fmt"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/train/finetune"
	"github.com/zeroshard/zeroshard/internal/train/launch"
)

type finetuneCommand struct {
	Model path `placeholder:"NAME|DIR" required:"" help:"A model or a LoRA adapter: a folder, or a name on the Hugging Face hub such as openai-community/gpt2."`
	Data  path `placeholder:"FILE|DIR" required:"" help:"Plain text, JSON Lines, CSV or Parquet, or a folder of such files."`

	Text      textFlags `embed:""`
	EvalData  path      `group:"Text" placeholder:"FILE|DIR" help:"Held-out data, whose eval_loss is measured before, during and after the run."`
	EvalEvery *int      `group:"Text" placeholder:"N" help:"Measure eval_loss every N steps. Default: after each epoch and at least four times, or less often if --eval-data is large."`
	KeepBest  bool      `group:"Text" help:"Make the results the weights with the lowest eval_loss, instead of the last. It keeps a second copy of the trained weights."`

	Tuning    tuningFlags `embed:""`
	LoRAAlpha *float64    `group:"What is trained" name:"lora-alpha" placeholder:"X" help:"Adapters' outputs are scaled by alpha/rank. Default: the rank."`

	Train trainFlags `embed:"" set:"epochs=1, or for an adapter enough for 30 steps, up to 10 on examples and 3 on documents" set:"batch=8" set:"lr=1e-4, or for an adapter one that suits its alpha and the width of the model" set:"schedule=constant, or linear for an adapter" set:"ranks=1" set:"offload=--out"` //nolint:staticcheck // Kong takes a tag for each variable.
}

// textFlags say how text becomes samples.
type textFlags struct {
	Seq       *int   `group:"Text" placeholder:"N" help:"The most tokens in a sample. Default: whole examples, and windows of 256 for documents."`
	TextField string `group:"Text" placeholder:"NAME" help:"The field that holds a row's text. Default: text."`

	PromptField     string `group:"Text" placeholder:"NAME" help:"The field that holds a row's prompt, if its name is not a usual one."`
	CompletionField string `group:"Text" placeholder:"NAME" help:"The field that holds the reply to learn, likewise."`
}

func (t textFlags) check(f *faults) {
	f.seq(t.Seq)
	f.That(t.PromptField == "" || t.CompletionField != "", "--completion-field", "absent", "given with --prompt-field")
	f.That(t.CompletionField == "" || t.PromptField != "", "--prompt-field", "absent", "given with --completion-field")
	f.That(t.TextField == "" || t.PromptField == "", "--text-field", t.TextField, "left out for --prompt-field to apply")
}

func (f *faults) seq(seq *int) {
	n := valueOr(seq, 2)
	f.That(within(n, 2, language.MaxBatchTokens), "--seq", n, fmt.Sprint("from 2 to ", language.MaxBatchTokens))
}

func (t textFlags) reading() finetune.Reading {
	return finetune.Reading{Seq: valueOr(t.Seq, 0), TextField: t.TextField, PromptField: t.PromptField, CompletionField: t.CompletionField}
}

// tuningFlags say which of a language model's parameters are trained, and how.
type tuningFlags struct {
	LoRARank    *int     `group:"What is trained" name:"lora-rank" placeholder:"N" help:"Freeze the model, and train LoRA adapters of this rank."`
	LoRATargets []string `group:"What is trained" name:"lora-targets" placeholder:"NAME" help:"The linear layers to adapt, such as q_proj,v_proj. Default: all those of the blocks."`
	Quantize    *string  `group:"What is trained" placeholder:"TYPE" enum:"nf4" help:"nf4 keeps the frozen linear layers under an adapter in 4 bits, as QLoRA does."`
	Freeze      []string `group:"What is trained" placeholder:"PATTERN" help:"Leave the parameters that match as they are, such as wte, h.0 or '*.mlp.*'. May be repeated."`
	Dropout     float64  `group:"What is trained" placeholder:"X" default:"0" help:"The rate of dropout, wherever the model has it."`
}

func (t tuningFlags) check(f *faults) {
	f.count("--lora-rank", valueOr(t.LoRARank, 1), lm.MaxRank)
	f.That(t.LoRATargets == nil || t.LoRARank != nil, "--lora-rank", "absent", "given for --lora-targets to apply")
	f.That(t.Dropout >= 0 && float32(t.Dropout) < 1, "--dropout", t.Dropout, "at least 0 and below 1")
}

func (c *finetuneCommand) Validate() error {
	var f faults
	if c.Tuning.LoRARank != nil {
		c.Train.check(&f, "linear", finetune.MaxAdapterLR)
	} else {
		c.Train.check(&f, "constant", finetune.FullLR)
	}
	c.Text.check(&f)
	c.Tuning.check(&f)
	f.count("--eval-every", valueOr(c.EvalEvery, 1), maxCount)
	f.That(c.EvalEvery == nil || c.EvalData != "", "--eval-data", "absent", "given for --eval-every to apply")
	f.That(!c.KeepBest || c.EvalData != "", "--eval-data", "absent", "given for --keep-best to apply")
	f.number("--lora-alpha", valueOr(c.LoRAAlpha, 1), 1e-6, 1e6)
	f.That(c.LoRAAlpha == nil || c.Tuning.LoRARank != nil, "--lora-rank", "absent", "given for --lora-alpha to apply")
	return f.Err()
}

func (c *finetuneCommand) Run(ctx context.Context, processes launch.Processes, p *progress, parsed *kong.Context) error {
	rank := valueOr(c.Tuning.LoRARank, 0)
	settings := finetune.Settings{
		Settings: c.Train.settings(processes, parsed, c.Model, c.Data, 0, ""), Reading: c.Text.reading(),
		EvalData: string(c.EvalData), EvalEvery: valueOr(c.EvalEvery, 0), KeepBest: c.KeepBest,
		LoRARank: rank, LoRAAlpha: valueOr(c.LoRAAlpha, float64(rank)), LoRATargets: c.Tuning.LoRATargets,
		Freeze: c.Tuning.Freeze, Dropout: c.Tuning.Dropout, Quantize: valueOr(c.Tuning.Quantize, ""),
	}
	p.heading = fmt.Sprintf("Fine-tuning %s", c.Model)
	summary, err := finetune.Run(ctx, settings, p)
	if err != nil {
		return err
	}
	fmt.Fprintln(p.out)
	if summary.EvalLoss != nil {
		fmt.Fprintf(p.out, "eval_loss        %.4f, from %.4f\n", *summary.EvalLoss, summary.Evaluations[0].Loss)
	}
	printSummary(p.out, summary.Summary, summary.Settings.Out)
	return nil
}
