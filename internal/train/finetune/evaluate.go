package finetune

import (
	"cmp"
	"context"
	"time"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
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
	Quantize     string
	train.Resources

	Prompt      string
	Chat        bool   // the prompt is a user's message, to go through the chat template
	System      string // and goes before it as the system's
	MaxTokens   int
	Temperature float64 // 0 for the likeliest token
	Seed        uint64

	// Scored is told the mean loss on Data, over so many tokens. Then Say is given the completion, piece by piece as it is
	// made. Both are called only in the leading process.
	Scored func(loss float64, tokens int64)
	Say    func(text string)
}

// Evaluate scores a model or an adapter on data, and completes a prompt.
func Evaluate(ctx context.Context, t Evaluation, progress train.Progress) error {
	if err := checkData(t.Data); err != nil {
		return err
	}
	model, err := openModel(ctx, t.Model, lm.Options{NF4: t.Quantize == "nf4"}, t.Resources, progress)
	if err != nil {
		return err
	}
	defer model.Close()
	e := evaluator{Evaluation: t, model: model}
	clocks, err := launch.Gather(ctx, t.Processes, "the date", time.Now())
	if err != nil {
		return err
	}
	if e.reader, err = newReader(model, corpus.LatestRules, clocks[0]); err != nil {
		return err
	}
	if err := e.readPrompt(); err != nil {
		return err
	}
	if t.Data != "" {
		if err := e.settle(model); err != nil {
			return err
		}
		if e.set, err = e.reader.read(ctx, "--data", t.Data, e.Reading, t.Resources, progress); err != nil {
			return err
		}
		defer e.set.Close()
		e.passes = lmsizing.PassesFor(e.set.Stats(), e.set.Len(), t.Batch)
	}
	specs := model.Specs(0)
	for i := range specs {
		specs[i].Frozen = true
	}
	if err := loadWeights(ctx, model, specs, t.Resources, progress); err != nil {
		return err
	}
	job, err := e.job(specs)
	if err != nil {
		return err
	}
	machine, err := train.NewMachine(ctx, job, t.Resources, progress.Note)
	if err != nil {
		return err
	}
	err = machine.Run(ctx, func(ctx context.Context, w train.Worker) error {
		if e.set != nil {
			loss, err := score(ctx, model, w, e.set, e.passes)
			if err != nil {
				return err
			}
			if w.Group.Rank() == 0 {
				t.Scored(loss, e.set.Stats().Predicted)
			}
		}
		if e.prompt == nil || w.Group.Rank() > 0 {
			return nil
		}
		return e.complete(ctx, w)
	})
	return cmp.Or(err, machine.Close())
}

type evaluator struct {
	Evaluation
	model  *language.Model
	reader *reader
	set    *corpus.Set // nil if there is no data
	passes lmsizing.Passes
	prompt []int32
	stops  []int32 // the tokens that end a completion
}

// longest returns the most tokens that the model reads to complete the prompt.
func (e *evaluator) longest() int {
	if e.prompt == nil {
		return 0
	}
	return min(len(e.prompt)+e.MaxTokens-1, e.model.Config.MaxPositions)
}

func (e *evaluator) job(specs []zero.Spec) (sizing.Job, error) {
	work, err := lmsizing.Scoring(e.model, specs, e.passes, len(e.prompt), e.longest())
	work.Heap += e.model.TokenizerBytes() // The tokenizer stays, to decode the completion.
	return e.Spread(sizing.Job{Workload: work, Config: zero.Config{Precision: e.Precision}, Passes: 1}, e.Ranks), lowerSeq(err)
}
