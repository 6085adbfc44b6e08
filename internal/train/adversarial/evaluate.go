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
func Evaluate(ctx context.Context, e Evaluation, progress train.Progress, scored func(Score)) error {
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
	_, err = scorer{model, set, all.Heap, e.Resources}.run(ctx, e.Ranks, progress, func(score scoring, leads bool) error {
		for _, trial := range e.Trials {
			found, err := score(trial, set.Len())
			if err != nil {
				return err
			}
			if leads {
				scored(found)
			}
		}
		return nil
	})
	return err
}

// A scorer scores a model on a set, in float32, on engines of its own.
type scorer struct {
	model *vision.Model
	set   *imageset.Set
	heap  func(view picture.View, ranks int) int64 // of all the sets that are open meanwhile
	train.Resources
}

// A scoring makes a trial on so many of a scorer's images, spread evenly. It is collective.
type scoring func(trial Trial, images int) (Score, error)

// run calls body on each rank, and returns the size at which the process was to peak. With 0 ranks, it takes as many as there
// are processors and memory for. Under a launcher it takes the launcher's.
func (e scorer) run(ctx context.Context, ranks int, progress train.Progress, body func(score scoring, leads bool) error) (planned int64, err error) {
	if ranks == 0 && !e.Processes.Launched() {
		if ranks, err = e.ranksWithin(ctx); err != nil {
			return 0, err
		}
	}
	machine, err := train.NewMachine(ctx, e.job(ranks), e.Resources, progress.Note)
	if err != nil {
		return 0, err
	}
	err = machine.Run(ctx, func(ctx context.Context, w train.Worker) error {
		c, err := newClassifier(w, e.model.Config)
		if err != nil {
			return err
		}
		return body(func(trial Trial, images int) (Score, error) {
			return c.score(ctx, w.Group, e.set.Spread(images), trial, progress)
		}, w.Group.Rank() == 0)
	})
	return machine.Sizes.Peak, cmp.Or(err, machine.Close())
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
