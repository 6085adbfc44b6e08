package adversarial

import (
	"fmt"
	"strings"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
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

// finish completes the summary, and writes it and the report.
func (j *job) finish(dir *rundir.Dir, summary Summary, score Score) (_ Summary, err error) {
	if summary.Summary, err = j.run.Summary(); err != nil {
		return Summary{}, err
	}
	page, err := j.run.Report()
	if err != nil {
		return Summary{}, err
	}
	page.Title, page.Subtitle, page.Gallery = summary.title(), summary.subtitle(), score.gallery
	if err := dir.Write(rundir.Report, page.WritePNG); err != nil {
		return Summary{}, err
	}
	if summary.Summary, err = j.run.Summary(); err != nil { // again, for the memory that drawing took
		return Summary{}, err
	}
	summary.PlannedBytes = max(summary.PlannedBytes, score.planned)
	return summary, dir.WriteJSON(rundir.Summary, summary) // last, so that it marks a finished run
}

func (s Summary) title() string {
	if s.Accuracies == nil {
		return fmt.Sprintf("Trained at eps %.3g, and not scored", s.Settings.Eps)
	}
	return fmt.Sprintf("%.1f%% clean, %.1f%% under PGD-%d at eps %.3g, on %s", 100*s.Clean, 100*s.PGD, ScoreSteps, s.Settings.Eps, s.Source.Count(s.Images))
}

func (s Summary) subtitle() string {
	return strings.Join([]string{
		TrainingData.Count(s.TrainImages),
		"method " + s.Settings.Method,
		s.Settings.Optimizer,
		s.Settings.Precision,
		fmt.Sprintf("ranks %d, stage %d", s.Settings.Ranks, s.Settings.Stage),
		fmt.Sprintf("trained in %.1f s", s.TrainSeconds),
	}, "   ·   ")
}
