package finetune

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// An Evaluation is the flags of the same names that say how to try a model. It has Data, a Prompt, or both.
type Evaluation struct {
	Model, Data string
	Reading
	Batch, Ranks int
	Precision    device.DType
	train.Resources

	Prompt    string
	Chat      bool // the prompt is a user's message, to go through the chat template
	MaxTokens int
}

// An Outcome is what an Evaluation found.
type Outcome struct {
	Loss       float64 // a mean over Tokens
	Tokens     int64
	Completion string
}

// Evaluate scores a model or an adapter on data, and completes a prompt greedily. Only the leading process gets an outcome.
func Evaluate(ctx context.Context, t Evaluation, progress train.Progress) (outcome Outcome, err error) {
	if err := checkData(t.Data); err != nil {
		return outcome, err
	}
	model, err := openModel(ctx, t.Model, lm.Options{}, t.Resources, progress)
	if err != nil {
		return outcome, err
	}
	defer model.Close()
	e := evaluator{Evaluation: t, model: model}
	clocks, err := launch.Gather(ctx, t.Processes, "the date", time.Now())
	if err != nil {
		return outcome, err
	}
	if e.reader, err = newReader(model, corpus.LatestRules, clocks[0]); err != nil {
		return outcome, err
	}
	if e.prompt, err = e.encodePrompt(); err != nil {
		return outcome, err
	}
	if t.Data != "" {
		if err := e.settle(model); err != nil {
			return outcome, err
		}
		if e.set, err = e.reader.read(ctx, "--data", t.Data, e.Reading, t.Resources, progress); err != nil {
			return outcome, err
		}
		defer e.set.Close()
		e.Batch = e.passRows(t.Batch, e.set.Stats().Longest)
	}
	specs := model.Specs(0)
	if err := loadWeights(ctx, model, specs, t.Resources, progress); err != nil {
		return outcome, err
	}
	job, err := e.job(specs)
	if err != nil {
		return outcome, err
	}
	machine, err := train.NewMachine(ctx, job, t.Resources, progress.Note)
	if err != nil {
		return outcome, err
	}
	err = machine.Run(ctx, func(ctx context.Context, w train.Worker) (err error) {
		var found Outcome
		if e.set != nil {
			found.Tokens = e.set.Stats().Predicted
			found.Loss, err = score(ctx, model, w, e.set, e.Batch)
		}
		if err == nil && w.Group.Rank() == 0 {
			found.Completion, err = e.complete(ctx, w)
			outcome = found
		}
		return err
	})
	return outcome, cmp.Or(err, machine.Close())
}

type evaluator struct {
	Evaluation
	model  *pretrained.Model
	reader *reader
	set    *corpus.Set // nil if there is no data
	prompt []int32
}

func (e *evaluator) encodePrompt() (ids []int32, err error) {
	switch {
	case e.Prompt == "":
		return nil, nil
	case e.Chat:
		template, err := e.reader.template()
		if err != nil {
			return nil, err
		}
		if ids, err = template.Prompt([]map[string]any{{"role": "user", "content": e.Prompt}}); err != nil {
			return nil, err
		}
	default:
		if ids, err = e.reader.Encode(e.Prompt); err != nil {
			return nil, fmt.Errorf("--prompt: %w", err)
		}
		ids = slices.Concat(e.reader.Prefix(), ids)
	}
	if most := e.model.Config.MaxPositions; len(ids) > most {
		return nil, fmt.Errorf("--prompt has %d tokens, and the model takes %d; shorten it", len(ids), most)
	}
	if len(ids) == 0 {
		return nil, errors.New("--prompt has no tokens")
	}
	return ids, nil
}

// longest returns the most tokens that the model reads to complete the prompt.
func (e *evaluator) longest() int {
	if e.prompt == nil {
		return 0
	}
	return min(len(e.prompt)+e.MaxTokens-1, e.model.Config.MaxPositions)
}

func (e *evaluator) job(specs []zero.Spec) (sizing.Job, error) {
	for i := range specs {
		specs[i].Frozen = true
	}
	rows, length := 0, 0
	if e.set != nil {
		rows, length = min(e.Batch, e.set.Len()), e.set.Stats().Longest
	}
	work, err := lmsizing.Scoring(e.model, specs, rows, length, e.longest())
	work.Heap += e.model.TokenizerBytes() // The tokenizer stays, to decode the completion.
	return e.Spread(sizing.Job{Workload: work, Config: zero.Config{Precision: e.Precision}, Passes: 1}, e.Ranks), lowerSeq(err)
}

func (e *evaluator) complete(ctx context.Context, w train.Worker) (string, error) {
	tokens := slices.Clone(e.prompt)
	for len(tokens) > 0 && len(tokens) <= e.longest() {
		next, err := e.model.Continue(ctx, w.Engine, w.Tape, tokens)
		if err != nil {
			return "", err
		}
		if next == e.reader.end || slices.Contains(e.model.Config.EndTokens, next) {
			break
		}
		tokens = append(tokens, next)
	}
	// A token may decode differently at the start of a text.
	return strings.TrimPrefix(e.reader.Decode(tokens), e.reader.Decode(e.prompt)), nil
}
