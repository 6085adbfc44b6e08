// Package adversarial trains image classifiers on attacked images, and scores them under attack.
package adversarial

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// A job is the [train.Trainer], and what the ranks of a run share.
type job struct {
	inputs
	settings Settings
	data     imageset.Folder
	progress train.Progress
	run      *train.Run

	samplesGiven   bool // by --eval-samples
	watched        *imageset.Set
	resumed, guard guard // as the run starts, and rank 0's as it goes on
	summary        Summary
	gallery        []report.Row
}

// Run trains a classifier on data, scores the weights that it saved, and writes the results. Only the leading
// process gets a whole summary, which comes with [ErrNotRobust] too.
func Run(ctx context.Context, s Settings, data imageset.Folder, progress train.Progress) (Summary, error) {
	j := &job{settings: s, data: data, progress: progress, samplesGiven: s.EvalSamples != nil}
	err := train.Train(ctx, &j.settings.Settings, j, progress)
	if err == nil && s.Processes.Leads() && j.failed() {
		err = fmt.Errorf("%w at %s, though its last are in %s; %s", ErrNotRobust, s.trial().Bound(), j.settings.Out, j.settings.remedy())
	}
	return j.summary, err
}

// ErrNotRobust is the error of a run whose results are whole, but do no better under PGD than a guess.
var ErrNotRobust = errors.New("the run reached no robust weights")

func (s *Settings) remedy() string {
	if s.AttackSteps == 1 {
		return "try --method pgd, a smaller --eps, or more --epochs"
	}
	return "try a longer --ramp, a lower --lr, a smaller --eps, or more --epochs"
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
	watched, looks := s.watchPlan(j.train.Len())
	j.watched = j.train.Spread(watched)
	if err := j.resumeGuard(); err != nil {
		return task, err
	}
	task = train.Task{
		Workload: j.workload(), Samples: j.train.Len(), Load: j.identity, Bind: j.bind,
		Describe: func(dir *rundir.Dir) error { return dir.WriteJSON(rundir.Config, j.model.Config) },
		Layout:   vision.Layout, ResultBytes: 4 * sizing.Elements(j.model.Specs...),
		State: &j.guard, Looks: looks, GoesBack: s.goesBack(), KeptStep: j.resumed.RobustStep, Ended: j.resumed.FellTo != nil, Average: s.EMA,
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
	plan := j.run.PlanFor(j.train.Len())
	if first := math.Pow(s.EMA, float64(s.Epochs*plan.StepsPerEpoch)); first > 0.05 {
		j.progress.Note(fmt.Sprintf("Warning: at --ema %g, the first step's weights will still be %.0f%% of the final ones. Lower it, or raise --epochs.", s.EMA, 100*first))
	}
	if lone(j.model.Config, plan.LastPass()) {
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
	return train.Identity{
		Fixed: []train.Fact{
			train.DataFact("--data", j.train), model,
			{Flag: "--size", Value: fmt.Sprintf("%dx%d", c.Height, c.Width)}, {Flag: "--classes", Value: c.Classes}, {Flag: "--ema", Value: s.EMA},
		},
		Free: []train.Fact{
			{Flag: "--augment", Value: strings.Join(slices.Sorted(slices.Values(s.Augment)), ",")},
			{Flag: "--method", Value: s.Method}, {Flag: "--eps", Value: s.Eps}, {Flag: "--alpha", Value: s.Alpha},
			{Flag: "--attack-steps", Value: s.AttackSteps}, {Flag: "--delta-init", Value: s.DeltaInit}, {Flag: "--attack-mode", Value: s.AttackMode},
			{Flag: "--norm", Value: s.Norm}, {Flag: "--ramp", Value: s.Ramp}, {Flag: "--beta", Value: s.Beta}, {Flag: "--awp", Value: s.AWP},
		},
	}, err
}
