package adversarial

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// An exam scores a model on a set, in float32, on engines of its own.
type exam struct {
	model *vision.Model
	set   *imageset.Set
	heap  func(view picture.View, ranks int) int64 // of all the sets that are open meanwhile
	train.Resources
}

// take calls scored as each trial ends. With 0 ranks, it takes as many as there are processors and memory for. Under
// a launcher it takes the launcher's.
func (e exam) take(ctx context.Context, trials []Trial, ranks int, progress Progress, scored func(Trial, Score)) (err error) {
	if ranks == 0 && !e.Crew.Launched() {
		if ranks, err = e.ranksWithin(ctx); err != nil {
			return err
		}
	}
	machine, err := train.NewMachine(ctx, e.job(ranks), e.Resources, progress.Note)
	if err != nil {
		return err
	}
	err = machine.Run(ctx, func(ctx context.Context, w train.Worker) error {
		c, err := newClassifier(w, e.model.Config)
		if err != nil {
			return err
		}
		for _, trial := range trials {
			score, err := c.score(ctx, w.Group, e.set, trial, progress)
			if err != nil {
				return err
			}
			if score.planned = machine.Sizes.Peak; w.Group.Rank() == 0 {
				scored(trial, score)
			}
		}
		return nil
	})
	return cmp.Or(err, machine.Close())
}

// ranksWithin halves the ranks until they need no slower tier. Fewer still use every processor, only less well.
func (e exam) ranksWithin(ctx context.Context) (int, error) {
	budget, err := e.Budget()
	if err != nil {
		return 0, err
	}
	for ranks := min(e.Processors(), comm.MaxRanks, e.batches()); ranks > 1; ranks /= 2 {
		sizes, err := e.fit(ctx, ranks, budget)
		if err != nil || budget.Covers(sizes.Least) && sizes.Pinned+sizes.Disk == 0 {
			return ranks, err
		}
	}
	return 1, nil
}

// least returns the least budget in which the exam can be taken.
func (e exam) least(ctx context.Context) (sizing.Budget, error) {
	sizes, err := e.fit(ctx, 1, sizing.Budget{})
	return sizes.Least, err
}

// fit is [sizing.Fit], but takes a budget that is too small for no error.
func (e exam) fit(ctx context.Context, ranks int, budget sizing.Budget) (sizing.Sizes, error) {
	sizes, err := sizing.Fit(ctx, e.job(ranks), budget)
	if _, small := errors.AsType[*sizing.TooSmall](err); small {
		return sizes, nil
	}
	return sizes, err
}

func (e exam) batches() int { return 1 + (e.set.Len()-1)/scoreBatch(e.model.Config) }

func (e exam) job(ranks int) sizing.Job {
	job := e.Spread(sizing.Job{Passes: 1}, min(ranks, e.batches()))
	job.Config.Stage = zero.Stage1 // so that no rank waits for another
	config, frozen := e.model.Config, slices.Clone(e.model.Specs)
	for i := range frozen {
		frozen[i].Frozen = true
	}
	job.Workload = workload(config, frozen, scoringRehearsals(config, e.set.Len()))
	job.Heap = e.heap(config.View(), job.Local) + scoringHeap(config, e.set.Len(), job.Local)
	job.Prelude = e.set.Opening()
	return job
}
