// Package finetune trains language models on text, and scores them.
package finetune

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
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

	rows, parts int // each batch is learnt in so many parts of so many rows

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
