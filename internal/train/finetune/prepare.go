package finetune

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// prepare opens the model, and reads the data. Each refusal comes before the slow steps that it does not depend on, which
// are tokenising and then downloading the weights.
func (j *job) prepare(ctx context.Context) (work train.Work, err error) {
	s := &j.settings
	newAdapter := s.LoRARank > 0
	if err := j.open(ctx); err != nil {
		return work, err
	}
	specs := j.model.Specs(s.Seed)
	if err := j.checkBudgetForAnyData(ctx, specs); err != nil {
		return work, err
	}
	if err := j.readData(ctx); err != nil {
		return work, err
	}
	if work, err = j.work(specs); err != nil {
		return work, err
	}
	if err := j.run.CheckBudget(ctx, work); err != nil {
		return work, err
	}
	if err := loadWeights(ctx, j.model, specs, s.Resources, j.progress); err != nil {
		return work, err
	}
	work.Identity, err = j.identity(specs, newAdapter)
	return work, err
}

// open opens the model, and fills in the settings that depend on it.
func (j *job) open(ctx context.Context) (err error) {
	s := &j.settings
	if err := checkData(s.Data, s.EvalData); err != nil {
		return err
	}
	options := lm.Options{Freeze: s.Freeze, Dropout: float32(s.Dropout)}
	if s.LoRARank > 0 {
		options.LoRA = &lm.LoRA{Rank: s.LoRARank, Alpha: s.LoRAAlpha, Targets: s.LoRATargets}
	}
	if j.model, err = openModel(ctx, s.Model, options, s.Resources, j.progress); err != nil {
		return err
	}
	if lora := j.model.LoRA; lora != nil {
		s.LoRARank, s.LoRAAlpha, s.LoRATargets = lora.Rank, lora.Alpha, lora.Targets
	}
	if err := s.CheckOutIsNot(j.model.Folders()...); err != nil {
		return err
	}
	if s.rules, err = j.readingRules(); err != nil {
		return err
	}
	j.history.Rules = s.rules
	if err := s.settle(j.model); err != nil {
		return err
	}
	return j.model.CheckWeights()
}

// checkBudgetForAnyData refuses a budget that is too small even for the shortest sample. It names one for full batches.
func (j *job) checkBudgetForAnyData(ctx context.Context, specs []zero.Spec) error {
	check := func(rows, length int) error {
		workload, err := lmsizing.Training(j.model, specs, rows, length)
		if err != nil {
			return lowerSeq(err)
		}
		return j.run.CheckBudget(ctx, train.Work{Workload: workload})
	}
	err := check(1, 2)
	if _, small := errors.AsType[*sizing.TooSmall](err); !small {
		return err
	}
	return fmt.Errorf("%w, for samples of %d tokens", check(j.settings.Batch, j.settings.Seq), j.settings.Seq)
}

// readData tokenises both sets. The tokenizer does not outlive it.
func (j *job) readData(ctx context.Context) error {
	s := &j.settings
	r, err := newReader(j.model, s.rules, j.run.Started())
	if err != nil {
		return err
	}
	if j.data, err = r.read(ctx, "--data", s.Data, s.Reading, s.Resources, j.progress); err != nil {
		return err
	}
	if err = r.show(j.data, j.progress); err == nil && s.EvalData != "" {
		j.held, err = r.read(ctx, "--eval-data", s.EvalData, s.Reading, s.Resources, j.progress)
	}
	s.Seq = j.data.Seq()
	return err
}

// work cuts batches into parts by the training data alone, so that held-out data changes no result.
func (j *job) work(specs []zero.Spec) (work train.Work, err error) {
	s, samples, longest := &j.settings, j.data.Len(), j.data.Stats().Longest
	j.rows = s.passRows(s.Batch, longest)
	j.parts = (min(s.Batch, samples) + j.rows - 1) / j.rows
	work = train.Work{
		Samples: samples, Parts: j.parts, Start: j.start, Results: j.resultBytes(specs),
		State: &j.history, Weights: func(*zero.Engine) weights.Layout { return j.model.Layout() },
	}
	if j.held != nil {
		samples, longest = max(samples, j.held.Len()), max(longest, j.held.Stats().Longest)
	}
	work.Workload, err = lmsizing.Training(j.model, specs, min(j.rows, samples), longest)
	return work, lowerSeq(err)
}
