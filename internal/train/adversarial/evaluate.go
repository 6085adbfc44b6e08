package adversarial

import (
	"cmp"
	"context"
	"fmt"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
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
func Evaluate(ctx context.Context, e Evaluation, progress Progress, scored func(Trial, Score)) error {
	var model *vision.Model
	request := vision.Request{Model: e.Model, Weights: e.Weights, Size: e.Size, Note: progress.Note, Progress: progress.Reading}
	err := e.Crew.LeadThenFollow(ctx, "the opening of the model", func() (err error) {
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
	return exam{model, set, all.Heap, e.Resources}.take(ctx, e.Trials, e.Ranks, progress, scored)
}
