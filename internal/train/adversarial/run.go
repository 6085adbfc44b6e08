// Package adversarial trains image classifiers on attacked images, and scores them under attack.
package adversarial

import (
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// A Summary is the content of summary.json.
type Summary struct {
	*Accuracies       // nil if the run was not scored
	TrainImages  int  `json:"train_images"`
	StoppedEarly bool `json:"stopped_early"`
	train.Summary
	Settings Settings `json:"settings"`
}

// Accuracies are a run's final score.
type Accuracies struct {
	Clean  float64 `json:"clean_accuracy"`
	PGD    float64 `json:"pgd_accuracy"`
	Images int     `json:"test_images"`
	Source Source  `json:"scored_on"`
}

// A job is the [train.Trainer], and what the ranks of a run share.
type job struct {
	inputs
	settings Settings
	data     imageset.Folder
	progress train.Progress
	run      *train.Run
	watch    train.Watch // the task's part of a checkpoint
	summary  Summary
	gallery  []report.Row
}

// Run trains a classifier on data, scores the weights that it saved, and writes the results. Only the leading
// process gets a whole summary.
func Run(ctx context.Context, s Settings, data imageset.Folder, progress train.Progress) (Summary, error) {
	j := &job{settings: s, data: data, progress: progress}
	err := train.Train(ctx, &j.settings.Settings, j, progress)
	return j.summary, err
}

// Open reads the data and the model, and fills in the settings that depend on them.
func (j *job) Open(ctx context.Context, run *train.Run) (task train.Task, err error) {
	j.run = run
	s := &j.settings
	if s.scores() {
		if err := j.run.CheckShared("to score the weights"); err != nil {
			return task, err
		}
	}
	if err := j.read(ctx, *s, j.data, j.progress); err != nil {
		return task, err
	}
	if err := s.resolve(&j.inputs); err != nil {
		return task, err
	}
	j.warn()
	task = train.Task{
		Workload: j.workload(), Samples: j.train.Len(), Load: j.identity, Bind: j.bind,
		Describe: func(dir *rundir.Dir) error { return dir.WriteJSON(rundir.Config, j.model.Config) },
		Layout:   vision.Layout, ResultBytes: 4 * sizing.Elements(j.model.Specs...),
		State: &j.watch, Watch: &j.watch,
	}
	if s.DeltaInit == "previous" { // Each place of a step passes its delta on to the next step.
		task.PlaceBytes = 4 * j.model.Config.Len()
	}
	if !s.scores() {
		return task, nil
	}
	scoring, err := sizing.Fit(ctx, j.scorer(j.model).job(1), sizing.Budget{})
	task.Afterwards = scoring.Least
	return task, err
}

// warn says, before hours are spent, where the run will not be quite what its flags suggest.
func (j *job) warn() {
	s := &j.settings
	if j.source == TrainingData && s.scores() {
		j.progress.Note("Warning: the data has no test split, so the final score will be on training images. Give --eval-data for a held-out score.")
	}
	if lone(j.model.Config, j.run.PlanFor(j.train.Len()).LastPass()) {
		j.progress.Note("At this size one image is too few for BatchNorm, so a pass that has no more uses the running statistics.")
	}
}

// identity is all that is left to load, since the model's specs already take their values.
func (j *job) identity(context.Context) (train.Identity, error) {
	s, c, specs := &j.settings, j.model.Config, j.model.Specs
	const head = 2 // the last tensors, which may be new
	if specs = specs[:len(specs)-head]; !j.model.Pretrained {
		specs = nil
	}
	model, err := train.ModelFact(c.Architecture, fmt.Append(nil, c.Channels, c.Mean, c.Std, c.CropPct, c.Filter), specs)
	earlyStop := "off"
	if s.EarlyStop {
		earlyStop = fmt.Sprint("on, at --eps ", s.Eps) // Accuracies under two attacks cannot be compared.
	}
	return train.Identity{
		Fixed: []train.Fact{
			train.DataFact("--data", j.train), model,
			{Flag: "--size", Value: fmt.Sprintf("%dx%d", c.Height, c.Width)}, {Flag: "--classes", Value: c.Classes}, {Flag: "--early-stop", Value: earlyStop},
		},
		Free: []train.Fact{
			{Flag: "--augment", Value: strings.Join(slices.Sorted(slices.Values(s.Augment)), ",")},
			{Flag: "--method", Value: s.Method}, {Flag: "--eps", Value: s.Eps}, {Flag: "--alpha", Value: s.Alpha},
			{Flag: "--attack-steps", Value: s.AttackSteps}, {Flag: "--delta-init", Value: s.DeltaInit}, {Flag: "--attack-mode", Value: s.AttackMode},
		},
	}, err
}

// scorer returns that of the final score.
func (j *job) scorer(model *vision.Model) scorer {
	e := scorer{model, j.held.Spread(*j.settings.EvalSamples), j.heap, j.settings.Resources}
	e.Trace = "" // that is of the training
	return e
}

// Conclude reads the weights back to score them, so that the score is the one that anyone gets from the file.
func (j *job) Conclude(ctx context.Context) (train.Results, error) {
	s, w := &j.settings, j.watch
	if w.Collapsed() {
		j.progress.Note(fmt.Sprintf("Stopped early: PGD-%d accuracy fell from %.1f%% to %.1f%% in epoch %d. Keeping the weights of epoch %d.",
			probeSteps, 100*w.Accuracy, 100**w.FellTo, w.Epoch+1, w.Epoch))
	}
	j.summary = Summary{TrainImages: j.train.Len(), StoppedEarly: w.Collapsed(), Settings: *s}
	if !s.scores() {
		return &j.summary, nil
	}
	j.progress.Note("Scoring " + j.source.Count(*s.EvalSamples) + ".")
	model, err := vision.Open(s.Out)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	trial := Trial{Eps: s.Eps, Steps: ScoreSteps, Restarts: 1, Seed: s.Seed}
	return &j.summary, j.scorer(model).score(ctx, []Trial{trial}, 0, j.progress, func(_ Trial, score Score) {
		j.summary.Accuracies = &Accuracies{score.Clean, score.Robust, *s.EvalSamples, j.source}
		j.summary.PlannedBytes, j.gallery = score.planned, score.gallery
	})
}

func (j *job) Annotate(page *report.Report) {
	s := &j.settings
	page.Title, page.Gallery = fmt.Sprintf("Trained at eps %.3g, and not scored", s.Eps), j.gallery
	if a := j.summary.Accuracies; a != nil {
		page.Title = fmt.Sprintf("%.1f%% clean, %.1f%% under PGD-%d at eps %.3g, on %s", 100*a.Clean, 100*a.PGD, ScoreSteps, s.Eps, a.Source.Count(a.Images))
	}
	page.Subtitle = strings.Join([]string{
		TrainingData.Count(j.train.Len()), "method " + s.Method, s.Optimizer, s.Precision,
		fmt.Sprintf("ranks %d, stage %d", s.Ranks, s.Stage), fmt.Sprintf("trained in %.1f s", j.summary.TrainSeconds),
	}, "   ·   ")
}
