package adversarial

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// An Evaluation is the flags of the same names that say how to score a classifier.
type Evaluation struct {
	Model   string
	Weights string
	Data    imageset.Folder
	Size    int // 0 for the model's
	Samples int // 0 for all
	Trials  []Trial
	Ranks   int // 0 for as many as there are processors and memory for
	train.Resources
}

// Evaluate scores a model on the data's test split, or else on all of it. The leading process calls scored as
// each trial ends.
func Evaluate(ctx context.Context, e Evaluation, progress train.Progress, scored func(Trial, Score)) error {
	var model *vision.Model
	request := vision.Request{Model: e.Model, Weights: e.Weights, Size: e.Size, Note: progress.Note, Progress: progress.Reading}
	err := e.Processes.LeadThenFollow(ctx, "the opening of the model", func() (err error) {
		model, err = vision.Find(ctx, request)
		return err
	})
	if model != nil {
		defer model.Close()
	}
	if err != nil {
		return err
	}
	if err := agreeOnModel(ctx, e.Resources, model.Config); err != nil {
		return err
	}
	if !model.Pretrained {
		return fmt.Errorf("%s is an architecture, and has no weights to score; add --weights, or give --model a run's folder or a name on the hub", e.Model)
	}
	r := reader{Options: imageset.Options{Classes: model.Config.Classes, Names: model.Config.Names}, resources: e.Resources, progress: progress}
	if r.Names == nil && e.Weights != "" {
		r.Order = request.TrainedNames(ctx)
	}
	all, err := r.open(ctx, "--data", e.Data.OpenHeldOut)
	if err != nil {
		return err
	}
	defer all.Close()
	if err := checkShape(model.Config, all, e.Data.Name); err != nil && e.Size == 0 {
		return err
	}
	set := all.Spread(cmp.Or(e.Samples, all.Len()))
	progress.Note(fmt.Sprintf("Scoring %s on %s of %s.\n", cmp.Or(e.Weights, e.Model), english.Plural(set.Len(), "image", ""), e.Data.Name))
	return scorer{model, set, all.Heap, e.Resources}.score(ctx, e.Trials, e.Ranks, progress, scored)
}

// A scorer scores a model on a set, in float32, on engines of its own.
type scorer struct {
	model *vision.Model
	set   *imageset.Set
	heap  func(view picture.View, ranks int) int64 // of all the sets that are open meanwhile
	train.Resources
}

// score calls scored as each trial ends. With 0 ranks, it takes as many as there are processors and memory for. Under
// a launcher it takes the launcher's.
func (e scorer) score(ctx context.Context, trials []Trial, ranks int, progress train.Progress, scored func(Trial, Score)) (err error) {
	if ranks == 0 && !e.Processes.Launched() {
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
func (e scorer) ranksWithin(ctx context.Context) (int, error) {
	budget, err := e.Budget()
	if err != nil {
		return 0, err
	}
	for ranks := min(e.Processors(), comm.MaxRanks, e.batches()); ranks > 1; ranks /= 2 {
		sizes, err := sizing.Fit(ctx, e.job(ranks), budget)
		if err != nil || budget.Covers(sizes.Least) && sizes.Pinned+sizes.Disk == 0 {
			return ranks, err
		}
	}
	return 1, nil
}

func (e scorer) batches() int { return 1 + (e.set.Len()-1)/scoreBatch(e.model.Config) }

func (e scorer) job(ranks int) sizing.Job {
	job := e.Spread(sizing.Job{Passes: 1}, min(ranks, e.batches()))
	job.Config.Stage = zero.Stage1 // so that no rank waits for another
	config, frozen := e.model.Config, slices.Clone(e.model.Specs)
	for i := range frozen {
		frozen[i].Frozen = true
	}
	job.Workload = workload(config, frozen, scoringDryRuns(config, e.set.Len()))
	job.Heap = e.heap(config.View(), job.Local) + scoringHeap(config, e.set.Len(), job.Local)
	job.Prelude = e.set.Opening()
	return job
}
