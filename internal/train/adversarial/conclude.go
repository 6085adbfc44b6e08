package adversarial

import (
	"context"
	"fmt"
	"strings"

	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/report"
)

// A Summary is the content of summary.json.
type Summary struct {
	*Accuracies     // nil if the run was not scored
	TrainImages int `json:"train_images"`
	// StrongerSteps is the number in the PGD that took the place of the method's attack, or 0 if none did.
	StrongerSteps int  `json:"stronger_steps"`
	Rollbacks     int  `json:"rollbacks"`
	StoppedEarly  bool `json:"stopped_early"`
	train.Summary
	Settings Settings `json:"settings"`
}

// Accuracies are a run's final score.
type Accuracies struct {
	Robust       float64    `json:"robust_accuracy"`
	Interval     [2]float64 `json:"robust_interval"`
	Attacks      []string   `json:"robust_attacks"`
	RobustImages int        `json:"robust_images"`
	Clean        float64    `json:"clean_accuracy"`
	PGD          float64    `json:"pgd_accuracy"`
	Images       int        `json:"test_images"`
	Source       Source     `json:"scored_on"`

	// Whole is the score that the robust accuracy is from, and Available the number of images that it could have had.
	Whole     Score `json:"-"`
	Available int   `json:"-"`
}

// scorer returns that of the final score.
func (j *job) scorer(model *vision.Model) scorer {
	e := scorer{model, j.held, j.heap, j.settings.Resources}
	e.Trace = "" // that is of the training
	return e
}

// Conclude reads the weights back to score them, so that the score is the one that anyone gets from the file.
func (j *job) Conclude(ctx context.Context) (train.Results, error) {
	s := &j.settings
	j.summary = Summary{TrainImages: j.train.Len(), StrongerSteps: j.guard.Steps, Rollbacks: j.guard.Rollbacks, StoppedEarly: j.guard.FellTo != nil, Settings: *s}
	if !s.scores() {
		return &j.summary, nil
	}
	j.progress.Note("Scoring " + j.source.Count(*s.EvalSamples) + ".")
	model, err := vision.Open(s.Out)
	if err != nil {
		return nil, err
	}
	defer model.Close()
	j.summary.PlannedBytes, err = j.scorer(model).run(ctx, 0, j.progress, j.finalScore)
	return &j.summary, err
}

// finalScore gives APGD all the images that were asked for. If none were, it gives PGD its usual number, and APGD as many as
// are affordable.
func (j *job) finalScore(score scoring, leads bool) error {
	quick, whole := j.settings.trial(), j.settings.trial()
	if whole.Suite = Suites["apgd"]; j.samplesGiven {
		quick = whole
	}
	first, err := score(quick, *j.settings.EvalSamples)
	second := first
	if err == nil && !j.samplesGiven {
		second, err = score(whole, j.affordable(whole, first.PGD()))
	}
	if err != nil || !leads {
		return err
	}
	if second.Images > first.Images {
		first = second
	}
	j.gallery, j.summary.Accuracies = first.gallery, &Accuracies{
		Robust: second.Robust(), Interval: second.Interval(), Attacks: second.Attacks(), RobustImages: second.Images,
		Clean: first.Clean(), PGD: first.PGD(), Images: first.Images, Source: j.source, Whole: second, Available: j.held.Len(),
	}
	return nil
}

// affordable returns the number of images on which a trial takes a tenth of the run's work, if some share of them withstand
// PGD. It counts passes and not seconds, so that the same run always gets the same score.
func (j *job) affordable(trial Trial, standing float64) int {
	// That is a few seconds of small-cnn, whose whole run may be no longer.
	const leastPixels = 1e8
	config, plan := j.model.Config, j.run.Plan
	passes := j.settings.work() * float64(plan.Steps) * float64(plan.StepSamples()) / 10
	if config.Architecture == vision.SmallCNN {
		passes = max(passes, leastPixels/float64(config.Height*config.Width))
	}
	queries := trial.queries(config.Classes)
	images := int(passes / (float64(queries[0]) + standing*float64(sum(queries[1:]))))
	if batch := scoreBatch(config); images > batch {
		images = (images + batch/2) / batch * batch
	}
	return min(max(images, 1), j.held.Len())
}

// failed reports whether a run has come to its end with no robust weights. The score has the last word, since a look has few images
// and a weaker attack, and does not see the average.
func (j *job) failed() bool {
	uncut, plan := j.settings.Settings, j.run.Plan
	if uncut.Steps = 0; j.settings.Method == "none" || uncut.Plan(plan.Samples, plan.From).Steps > plan.Steps {
		return false
	}
	a := j.summary.Accuracies
	return j.guard.Failed || a != nil && a.Images >= leastJudged && a.PGD <= min(2/float64(j.model.Config.Classes), 0.2)
}

func (j *job) Annotate(page *report.Report) {
	s := &j.settings
	page.Title, page.Gallery = fmt.Sprintf("Trained at %s, and not scored", s.trial().Bound()), j.gallery
	if a := j.summary.Accuracies; a != nil {
		page.Title = fmt.Sprintf("%.1f%% robust (%.0f–%.0f%%) at %s; %.1f%% clean and %.1f%% under PGD-%d, on %s",
			100*a.Robust, 100*a.Interval[0], 100*a.Interval[1], s.trial().Bound(), 100*a.Clean, 100*a.PGD, ScoreSteps, a.Source.Count(a.Images))
	}
	if j.failed() {
		page.Title = "Not robust. " + page.Title
	}
	method := "method " + s.Method
	if j.guard.Steps > 0 {
		method += fmt.Sprint(", then PGD-", j.guard.Steps)
	}
	page.Subtitle = strings.Join([]string{
		TrainingData.Count(j.train.Len()), method, s.Optimizer, s.Precision,
		fmt.Sprintf("ranks %d, stage %d", s.Ranks, s.Stage), fmt.Sprintf("trained in %.1f s", j.summary.TrainSeconds),
	}, "   ·   ")
}
