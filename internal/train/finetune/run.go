// Package finetune trains language models on text, and scores them.
package finetune

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

// Settings are the flags of the same names, checked. Run fills in the defaults that depend on the model or the data.
type Settings struct {
	train.Settings
	Reading
	EvalData  string `json:"eval_data"`
	EvalEvery int    `json:"eval_every"` // 0 for the default
	KeepBest  bool   `json:"keep_best"`

	LoRARank    int      `json:"lora_rank"` // 0 for no adapter
	LoRAAlpha   float64  `json:"lora_alpha"`
	LoRATargets []string `json:"lora_targets"`
	Freeze      []string `json:"freeze"`
	Dropout     float64  `json:"dropout"`
	Quantize    string   `json:"quantize,omitzero"` // "nf4", or empty
}

// A Summary is the content of summary.json.
type Summary struct {
	EvalLoss    *rundir.Float     `json:"eval_loss,omitzero"` // of the weights in the folder
	KeptStep    *int              `json:"kept_step,omitzero"` // whose weights those are
	BestStep    *int              `json:"best_step,omitzero"`
	Evaluations train.Evaluations `json:"evaluations,omitzero"`
	Data        corpus.Stats      `json:"data"`
	EvalData    corpus.Stats      `json:"eval_data,omitzero"`
	train.Summary
	Settings Settings `json:"settings"`
}

// A job is the [train.Trainer], and what the ranks of a run share.
type job struct {
	settings   Settings
	progress   train.Progress
	run        *train.Run
	model      *language.Model
	data, held *corpus.Set // the second is nil if there is no evaluation

	passes lmsizing.Passes

	state   state
	summary Summary
}

// A state is the task's part of a checkpoint.
type state struct {
	Evaluations train.Evaluations `json:"evaluations,omitzero"`
	Rules       corpus.Rules      `json:"reading_rules,omitzero"` // corpus.FirstRules if it is absent
}

// Run trains a model, and writes the results. Only the leading process gets a whole summary.
func Run(ctx context.Context, s Settings, progress train.Progress) (Summary, error) {
	j := &job{settings: s, progress: progress}
	err := train.Train(ctx, &j.settings.Settings, j, progress)
	return j.summary, err
}

// Open opens the model, and reads the data. Each refusal comes before the slow steps that it does not depend on, which
// are tokenising and then downloading the weights.
func (j *job) Open(ctx context.Context, run *train.Run) (task train.Task, err error) {
	j.run = run
	s := &j.settings
	newAdapter := s.LoRARank > 0
	if err := j.openModel(ctx); err != nil {
		return task, err
	}
	specs := j.model.Specs(s.Seed)
	if err := j.model.LoadLocal(specs); err != nil {
		return task, err
	}
	if err := j.checkBudgetForAnyData(ctx, specs); err != nil {
		return task, err
	}
	if err := j.readData(ctx); err != nil {
		return task, err
	}
	j.chooseDefaults()

	j.passes = lmsizing.PassesFor(j.data.Stats(), j.data.Len(), s.Batch)
	file, _ := j.model.Files()
	task = train.Task{
		Samples: j.data.Len(), Parts: j.passes.PerBatch, MayKnowData: true, Bind: j.bind,
		Load: func(ctx context.Context) (train.Identity, error) {
			if err := loadWeights(ctx, j.model, specs, s.Resources, j.progress); err != nil {
				return train.Identity{}, err
			}
			return j.identity(specs, newAdapter)
		},
		Describe: j.describeModel, Card: j.card, ResultBytes: ResultBytes(file, specs),
		Layout: func(*zero.Engine) weights.Layout { return j.model.Layout() },
		State:  &j.state, Evaluations: &j.state.Evaluations, EvalEvery: j.evalEvery(), KeepBest: s.KeepBest,
	}
	var held lmsizing.Passes
	if j.held != nil {
		held = j.heldPasses()
	}
	task.Workload, err = lmsizing.Training(j.model, specs, j.passes, held)
	return task, lowerSeq(err)
}

// openModel opens the model, and fills in the settings that depend on it.
func (j *job) openModel(ctx context.Context) (err error) {
	s := &j.settings
	if err := checkData(s.Data, s.EvalData); err != nil {
		return err
	}
	options := lm.Options{Freeze: s.Freeze, Dropout: float32(s.Dropout), NF4: s.Quantize == "nf4"}
	if s.LoRARank > 0 {
		options.LoRA = &lm.LoRA{Rank: s.LoRARank, Alpha: s.LoRAAlpha, Targets: s.LoRATargets}
	}
	if j.model, err = openModel(ctx, s.Model, options, s.Resources, j.progress); err != nil {
		return err
	}
	if lora := j.model.LoRA; lora != nil {
		s.LoRARank, s.LoRAAlpha, s.LoRATargets = lora.Rank, lora.Alpha, lora.Targets
	} else if options.NF4 {
		return errors.New("--quantize freezes the model, so it needs an adapter to train; give --lora-rank")
	}
	if err := s.CheckOutIsNot(j.model.Folders()...); err != nil {
		return err
	}
	if err := j.chooseRules(); err != nil {
		return err
	}
	return s.settle(j.model)
}

// chooseRules has a run that resumes read its data by the rules that it began with.
func (j *job) chooseRules() error {
	saved := state{Rules: corpus.FirstRules}
	switch resumes, err := j.run.SavedState(&saved); {
	case err != nil:
		return err
	case !resumes:
		saved.Rules = corpus.LatestRules
	case saved.Rules < corpus.FirstRules || saved.Rules > corpus.LatestRules:
		return fmt.Errorf("the run reads its data by rules number %d, which take a newer zeroshard than this one", saved.Rules)
	}
	j.settings.rules, j.state.Rules = saved.Rules, saved.Rules
	return nil
}

// checkBudgetForAnyData refuses a budget that is too small even for the shortest sample. It names one for full batches.
func (j *job) checkBudgetForAnyData(ctx context.Context, specs []zero.Spec) error {
	check := func(rows, length int) error {
		workload, err := lmsizing.Training(j.model, specs, lmsizing.Windows(rows, length), lmsizing.Passes{})
		if err != nil {
			return lowerSeq(err)
		}
		return j.run.CheckBudget(ctx, train.Task{Workload: workload, KeepBest: j.settings.KeepBest})
	}
	err := check(1, 2)
	if _, small := errors.AsType[train.BudgetError](err); !small {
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

// lowerSeq gives the remedy for a pass that is too large.
func lowerSeq(err error) error {
	if err != nil {
		return fmt.Errorf("%w; lower --seq or --batch", err)
	}
	return nil
}

func (j *job) Conclude(context.Context) (train.Results, error) {
	made := j.state.Evaluations
	j.summary = Summary{Evaluations: made, Data: j.data.Stats(), Settings: j.settings}
	if j.held != nil && len(made) > 0 { // Only the leading process records them.
		kept, best := made.Last(), made.Best()
		if j.settings.KeepBest {
			kept = best
		}
		j.summary.EvalLoss, j.summary.KeptStep, j.summary.BestStep, j.summary.EvalData = &kept.Loss, &kept.Step, &best.Step, j.held.Stats()
	}
	return &j.summary, nil
}

func (j *job) Annotate(page *report.Report) {
	s, plan := j.settings, j.run.Plan
	page.Title = fmt.Sprintf("%s on %s", s.Model, filepath.Base(s.Data))
	page.Subtitle = fmt.Sprintf("%d steps of %d × %d tokens, %s, %s", plan.Steps, plan.StepSamples(), j.data.Stats().Longest, s.Optimizer, s.Precision)
	if kept := j.summary.EvalLoss; kept != nil {
		page.Subtitle += fmt.Sprintf("; eval_loss from %.4f to %.4f at step %d", j.summary.Evaluations[0].Loss, *kept, *j.summary.KeptStep)
	}
}

func (j *job) Close() {
	if j.model != nil {
		j.model.Close()
	}
	for _, set := range []*corpus.Set{j.data, j.held} {
		if set != nil {
			_ = set.Close() // Its files are scratch.
		}
	}
}
