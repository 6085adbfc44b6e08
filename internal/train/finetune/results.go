package finetune

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// A Summary is the content of summary.json.
type Summary struct {
	EvalLoss    *rundir.Float `json:"eval_loss,omitzero"` // at the end
	Evaluations []Evaluation  `json:"evaluations,omitzero"`
	Data        corpus.Stats  `json:"data"`
	EvalData    corpus.Stats  `json:"eval_data,omitzero"`
	train.Summary
	Settings Settings `json:"settings"`
}

// An Evaluation is the loss on the held-out set after a number of steps.
type Evaluation struct {
	Step int          `json:"step"`
	Loss rundir.Float `json:"eval_loss"`
}

// companions are the files that go with a model's weights, and that training does not change.
var companions = []string{rundir.Tokenizer, rundir.TokenizerConfig, rundir.SpecialTokens, rundir.AddedTokens, rundir.ChatTemplate, rundir.GenerationConfig}

// start writes the model's config and companions to the run's folder.
func (j *job) start(dir *rundir.Dir) error {
	_, config := j.model.Files()
	base, revision := j.model.Base()
	if err := dir.Write(config, func(w io.Writer) error { return j.model.WriteConfig(w, base, revision) }); err != nil {
		return err
	}
	for _, name := range companions {
		if err := j.copyCompanion(dir, name); err != nil {
			return err
		}
	}
	return nil
}

func (j *job) copyCompanion(dir *rundir.Dir, name string) error {
	file, err := os.Open(filepath.Join(j.model.TextDir(), name))
	if errors.Is(err, os.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	defer file.Close()
	return dir.Write(name, func(w io.Writer) error {
		_, err := io.Copy(w, file)
		return err
	})
}

// resultBytes returns about how much the run's folder will hold.
func (j *job) resultBytes(specs []zero.Spec) int64 {
	const others = 32 << 20 // the largest tokenizers, and more
	weights, _ := j.model.Files()
	total := int64(others)
	for _, spec := range specs {
		if weights == rundir.Weights || !spec.Frozen {
			total += 4 * sizing.Elements(spec)
		}
	}
	return total
}

// finish writes the report and then the summary, which marks a finished run.
func (j *job) finish(dir *rundir.Dir) (summary Summary, err error) {
	evaluations, steps := j.history.Evaluations, j.run.Plan.Steps
	summary = Summary{Evaluations: evaluations, Data: j.data.Stats(), Settings: j.settings}
	page, err := j.run.Report()
	if err != nil {
		return summary, err
	}
	s := j.settings
	page.Title = fmt.Sprintf("%s on %s", s.Model, filepath.Base(s.Data))
	page.Subtitle = fmt.Sprintf("%d steps of %d × %d tokens, %s, %s", steps, j.run.Plan.StepSamples(), j.data.Stats().Longest, s.Optimizer, s.Precision)
	if j.held != nil {
		first, last := evaluations[0].Loss, evaluations[len(evaluations)-1].Loss
		summary.EvalLoss, summary.EvalData = &last, j.held.Stats()
		page.Subtitle += fmt.Sprintf("; eval_loss from %.4f to %.4f", first, last)
		if evaluations[0].Step == 0 {
			page.FirstEvalLoss = &first
		}
		if n := len(page.Steps); n > 0 && page.Steps[n-1].Step == steps {
			page.Steps[n-1].EvalLoss = &last
		}
	}
	if err := dir.Write(rundir.Report, page.WritePNG); err != nil {
		return summary, err
	}
	if summary.Summary, err = j.run.Summary(); err != nil {
		return summary, err
	}
	return summary, dir.WriteJSON(rundir.Summary, summary)
}

// lowerSeq gives the remedy for a pass that is too large.
func lowerSeq(err error) error {
	if err != nil {
		return fmt.Errorf("%w; lower --seq or --batch", err)
	}
	return nil
}
