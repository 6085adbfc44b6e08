package adversarial

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// Progress hears how a job is going, from one goroutine at a time.
type Progress interface {
	// Reading says how much of a file has been downloaded.
	Reading(file string, done, total int64)
	// Checking says how many of a set's pictures have been found sound.
	Checking(done, total int)
	// Scoring says what share of a score is done.
	Scoring(share float64)
	Note(text string)
}

// A job is what the ranks of a run share.
type job struct {
	inputs
	settings Settings
	progress Progress
	run      *train.Run

	state watchState // rank 0 alone writes it
}

// Run trains a classifier on data, scores the weights that it saved, and writes the results. Only the leading
// process gets a summary.
func Run(ctx context.Context, s Settings, data imageset.Folder, progress interface {
	Progress
	train.Progress
},
) (summary Summary, err error) {
	j := &job{settings: s, progress: progress}
	if j.run, err = train.NewRun(ctx, s.Settings, progress); err != nil {
		return Summary{}, err
	}
	defer func() {
		j.close()
		err = cmp.Or(err, j.run.Close())
	}()
	j.settings.Settings = j.run.Settings
	if s.EvalSamples == nil || *s.EvalSamples > 0 {
		if err := j.run.CheckShared("to score the weights"); err != nil {
			return Summary{}, err
		}
	}
	if err := j.read(ctx, j.settings, data, progress); err != nil {
		return Summary{}, err
	}
	if err := j.settings.resolve(&j.inputs); err != nil {
		return Summary{}, err
	}
	j.run.Settings = j.settings.Settings
	if err := j.learn(ctx); err != nil {
		return Summary{}, err
	}
	summary = Summary{TrainImages: j.train.Len(), StoppedEarly: j.state.collapsed(), Settings: j.settings}
	var score Score
	if *j.settings.EvalSamples > 0 {
		if score, err = j.scoreSaved(ctx); err != nil {
			return Summary{}, err
		}
		summary.Accuracies = &Accuracies{score.Clean, score.Robust, *j.settings.EvalSamples, j.source}
	}
	err = j.run.Finish(ctx, func(dir *rundir.Dir) (err error) {
		summary, err = j.finish(dir, summary, score)
		return err
	})
	return summary, err
}

func (j *job) learn(ctx context.Context) (err error) {
	work := train.Work{
		Workload: j.workload(),
		Samples:  j.train.Len(),
		Start:    func(dir *rundir.Dir) error { return dir.WriteJSON(rundir.Config, j.model.Config) },
		State:    &j.state, Weights: vision.Layout, PlaceBytes: j.placeBytes(),
	}
	j.state.run = j.run
	if work.Identity, err = j.identity(); err != nil {
		return err
	}
	for _, spec := range j.model.Specs {
		work.Results += 4 * sizing.Elements(spec)
	}
	if *j.settings.EvalSamples > 0 {
		if work.Sequel, err = j.exam(j.model).least(ctx); err != nil {
			return err
		}
	}
	j.warn()
	err = j.run.Train(ctx, work, func(ctx context.Context, rank *train.Rank) error {
		c, err := newClassifier(rank.Worker, j.model.Config)
		if err != nil {
			return err
		}
		return (&trainer{job: j, classifier: c, rank: rank, watch: j.state.collapseWatch}).takePart(ctx)
	})
	if err == nil && j.state.collapsed() {
		j.progress.Note(j.state.String())
	}
	return err
}

// warn says, before hours are spent, where the run will not be quite what its flags suggest.
func (j *job) warn() {
	s := &j.settings
	if j.source == TrainingData && *s.EvalSamples > 0 {
		j.progress.Note("Warning: the data has no test split, so the final score will be on training images. Give --eval-data for a held-out score.")
	}
	if lone(j.model.Config, j.run.PlanFor(j.train.Len()).LastPass()) {
		j.progress.Note("At this size one image is too few for BatchNorm, so a pass that has no more uses the running statistics.")
	}
}

// exam returns the final score's.
func (j *job) exam(model *vision.Model) exam {
	e := exam{model, j.held.Spread(*j.settings.EvalSamples), j.heap, j.settings.Resources}
	e.Trace = "" // that is of the training
	return e
}

// scoreSaved reads the weights back, so that the score is the one that anyone gets from the file.
func (j *job) scoreSaved(ctx context.Context) (score Score, err error) {
	s := &j.settings
	j.progress.Note("Scoring " + j.source.Count(*s.EvalSamples) + ".")
	model, err := vision.Open(s.Out)
	if err != nil {
		return Score{}, err
	}
	defer model.Close()
	trial := Trial{Eps: s.Eps, Steps: ScoreSteps, Restarts: 1, Seed: s.Seed}
	err = j.exam(model).take(ctx, []Trial{trial}, 0, j.progress, func(_ Trial, s Score) { score = s })
	return score, err
}
