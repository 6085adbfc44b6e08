package adversarial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime"

	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/sizing"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/vision"
)

// Settings are the flags of the same names, checked and with their defaults filled in. Method is only a name:
// the fields after it say what the attack does.
type Settings struct {
	train.Settings
	Method         string  `json:"method"`
	Eps            float64 `json:"eps"`
	Alpha          float64 `json:"alpha"`
	AttackSteps    int     `json:"attack_steps"`
	DeltaInit      string  `json:"delta_init"`
	AttackBackward string  `json:"attack_backward"`
	EarlyStop      bool    `json:"early_stop"`
}

// A Summary is the content of summary.json.
type Summary struct {
	CleanAccuracy float64 `json:"clean_accuracy"`
	PGDAccuracy   float64 `json:"pgd_accuracy"`
	TrainImages   int     `json:"train_images"`
	TestImages    int     `json:"test_images"`
	StoppedEarly  bool    `json:"stopped_early"`
	train.Summary
	Settings Settings `json:"settings"`
}

// ScoreSteps is the number of PGD steps in a run's final score.
const ScoreSteps = 20

// Run trains a classifier on data, scores the weights that it saved, and writes the results.
func Run(ctx context.Context, s Settings, data imageset.Folder, progress train.Progress) (_ Summary, err error) {
	in, err := readInputs(ctx, s, data)
	if err != nil {
		return Summary{}, err
	}
	defer in.closeSets()
	defer in.model.Close()
	run, err := train.NewRun(s.Settings, progress)
	if err != nil {
		return Summary{}, err
	}
	defer func() { err = cmp.Or(err, run.Close()) }()

	fall, err := trainRanks(ctx, run, s, in)
	if err != nil {
		return Summary{}, err
	}
	if fall != nil {
		progress.Note(fall.String())
	}
	progress.Note(fmt.Sprintf("Scoring %d test images.", in.test.Len()))
	score, err := scoreSaved(ctx, s, in.test, progress)
	if err != nil {
		return Summary{}, err
	}

	summary := Summary{score.Clean, score.Robust, in.train.Len(), in.test.Len(), fall != nil, train.Summary{}, s}
	if summary.Summary, err = run.Summary(); err != nil {
		return Summary{}, err
	}
	page, err := run.Report()
	if err != nil {
		return Summary{}, err
	}
	page.Title, page.Subtitle, page.Gallery = summary.title(), summary.subtitle(), score.examples.gallery(s.Eps)
	if err := run.Dir.Write(rundir.Report, page.WritePNG); err != nil {
		return Summary{}, err
	}
	if summary.Summary, err = run.Summary(); err != nil { // again, for the memory that drawing took
		return Summary{}, err
	}
	return summary, run.Dir.WriteJSON(rundir.Summary, summary) // last, so that it marks a finished run
}

func trainRanks(ctx context.Context, run *train.Run, s Settings, in inputs) (fall *collapse, err error) {
	batch := max(min(s.Batch, in.train.Len()), scoreBatch) // so that a budget that trains can also score
	work := train.Work{
		Workload: workload(in.model.Config, in.model.Specs, batch, max(s.Plan(in.train.Len()).StepSamples(), scoreBatch), in.train, in.test),
		Samples:  in.train.Len(),
		Start:    func() error { return run.Dir.WriteJSON(rundir.Config, in.model.Config) },
	}
	for _, spec := range in.model.Specs {
		work.Results += 4 * sizing.Elements(spec)
	}
	err = run.Train(ctx, work, func(ctx context.Context, rank *train.Rank) error {
		c, err := newClassifier(rank.Engine, rank.Tape, in.model.Config)
		if err != nil {
			return err
		}
		t := trainer{classifier: c, rank: rank, settings: s, set: in.train}
		seen, err := t.train(ctx)
		if rank.Leads() {
			fall = seen
		}
		return err
	})
	return fall, err
}

// scoreSaved reads the weights back, so that the score is the one that anyone gets from the file.
func scoreSaved(ctx context.Context, s Settings, test *imageset.Set, progress train.Progress) (Score, error) {
	model, err := vision.Open(s.Out)
	if err != nil {
		return Score{}, err
	}
	defer model.Close()
	trial, resources := Trial{Eps: s.Eps, Steps: ScoreSteps, Restarts: 1, Seed: s.Seed}, s.Resources
	resources.Trace = "" // that is of the training
	for ranks := runtime.GOMAXPROCS(0); ; ranks /= 2 {
		score, err := Evaluate(ctx, model, test, trial, ranks, resources, progress.Note)
		if _, small := errors.AsType[*sizing.TooSmall](err); !small || ranks == 1 {
			return score, err
		}
	}
}
