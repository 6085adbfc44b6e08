// Package finetune trains language models on text, and scores them.
package finetune

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/internal/corpus"
	"github.com/zeroshard/zeroshard/internal/lm"
	"github.com/zeroshard/zeroshard/internal/pretrained"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// Settings are the flags of the same names, checked and with their defaults filled in.
type Settings struct {
	train.Settings
	Reading
	EvalData  string `json:"eval_data"`
	EvalEvery int    `json:"eval_every"` // 0 for only before and after

	LoRARank    int      `json:"lora_rank"` // 0 for no adapter
	LoRAAlpha   float64  `json:"lora_alpha"`
	LoRATargets []string `json:"lora_targets"`
	Freeze      []string `json:"freeze"`
	Dropout     float64  `json:"dropout"`
}

// Progress hears how a job is going, from one goroutine at a time.
type Progress interface {
	// Reading says how much of a file has been downloaded or tokenised.
	Reading(file string, done, total int64)
	Note(text string)
}

// A job is what the ranks of a run share.
type job struct {
	settings   Settings
	progress   Progress
	run        *train.Run
	model      *pretrained.Model
	data, held *corpus.Set // the second is nil if there is no evaluation

	history history // rank 0 alone writes it
}

// Run trains a model, and writes the results. Only the leading process gets a summary.
func Run(ctx context.Context, s Settings, progress interface {
	Progress
	train.Progress
},
) (summary Summary, err error) {
	j := &job{settings: s, progress: progress}
	if j.run, err = train.NewRun(ctx, s.Settings, progress); err != nil {
		return Summary{}, err
	}
	defer func() { err = cmp.Or(err, j.close()) }()
	j.settings.Settings = j.run.Settings
	work, err := j.prepare(ctx)
	if err != nil {
		return Summary{}, err
	}
	if err := j.run.Train(ctx, work, func(ctx context.Context, rank *train.Rank) error { return trainer{j, rank}.train(ctx) }); err != nil {
		return Summary{}, err
	}
	err = j.run.Finish(ctx, func(dir *rundir.Dir) (err error) {
		summary, err = j.finish(dir)
		return err
	})
	return summary, err
}

// prepare opens the model, and reads the data.
func (j *job) prepare(ctx context.Context) (work train.Work, err error) {
	s := &j.settings
	if err := checkData(s.Data, s.EvalData); err != nil {
		return work, err
	}
	options := lm.Options{Freeze: s.Freeze, Dropout: float32(s.Dropout)}
	if s.LoRARank > 0 {
		options.LoRA = &lm.LoRA{Rank: s.LoRARank, Alpha: s.LoRAAlpha, Targets: s.LoRATargets}
	}
	j.model, err = openModel(ctx, s.Model, options, s.Resources, j.progress)
	if err != nil {
		return work, err
	}
	if lora := j.model.LoRA; lora != nil {
		s.LoRARank, s.LoRAAlpha, s.LoRATargets = lora.Rank, lora.Alpha, lora.Targets
	}
	if err := s.CheckOutIsNot(j.model.Folders()...); err != nil {
		return work, err
	}
	if s.Seq, err = j.model.Seq(s.Seq); err != nil {
		return work, lowerSeq(err)
	}
	specs := j.model.Specs(s.Seed)
	if err := j.model.Load(specs); err != nil {
		return work, err
	}
	rows, length, err := j.readData(ctx)
	if err != nil {
		return work, err
	}
	work = train.Work{
		Samples: j.data.Len(), Start: j.start, Results: j.resultBytes(specs),
		State: &j.history, Weights: func(*zero.Engine) weights.Layout { return j.model.Layout() },
	}
	if work.Identity, err = j.identity(specs, options.LoRA != nil); err != nil {
		return work, err
	}
	work.Workload, err = j.model.Training(specs, min(s.Batch, rows), length)
	return work, lowerSeq(err)
}

// readData returns the most samples that either set has, and the length of the longest. The tokenizer does not outlive it.
func (j *job) readData(ctx context.Context) (samples, length int, err error) {
	s := &j.settings
	if s.rules, err = j.readingRules(); err != nil {
		return 0, 0, err
	}
	j.history.Rules = s.rules
	r, err := newReader(j.model, j.run.Started())
	if err != nil {
		return 0, 0, err
	}
	if j.data, err = r.read(ctx, "--data", s.Data, s.Reading, s.Resources, j.progress); err != nil {
		return 0, 0, err
	}
	if err := r.show(j.data, j.progress); err != nil {
		return 0, 0, err
	}
	samples, length = j.data.Len(), j.data.Stats().Longest
	if s.EvalData == "" {
		return samples, length, nil
	}
	if j.held, err = r.read(ctx, "--eval-data", s.EvalData, s.Reading, s.Resources, j.progress); err != nil {
		return 0, 0, err
	}
	return max(samples, j.held.Len()), max(length, j.held.Stats().Longest), nil
}

func (j *job) close() error {
	if j.model != nil {
		j.model.Close()
	}
	for _, set := range []*corpus.Set{j.data, j.held} {
		if set != nil {
			_ = set.Close() // Its files are scratch.
		}
	}
	return j.run.Close()
}
