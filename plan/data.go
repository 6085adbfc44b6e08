package plan

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/finetune"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
)

// A survey is what a plan needs to know of a job's data.
type survey struct {
	passes lmsizing.Passes
	// typical is the passes of one batch, and a rank's part of a step is as much work as so many batches of that kind.
	typical []lm.Batch
	batches float64

	samples, steps int
	fullSteps      float64 // an epoch's last step counts for its share
	bytes          int64   // of the tokens, which a run keeps beside its swap file
}

func (j Job) survey(ctx context.Context, model *language.Model, scratch string) (s survey, _ error) {
	if j.Data == "" {
		seq, err := model.Seq(j.Seq)
		if s.passes, s.batches = lmsizing.Windows(j.Batch, seq), float64(j.Accumulate); err == nil && s.passes.Tokens <= language.MaxBatchTokens {
			s.typical = s.passes.Largest()
		}
		return s, err
	}
	how := finetune.Reading{Seq: j.Seq, TextField: j.TextField, PromptField: j.PromptField, CompletionField: j.CompletionField}
	set, err := finetune.ReadData(ctx, model, j.Data, how, train.Resources{Memory: j.Memory, OffloadDir: scratch}, silent{})
	if err != nil {
		return s, err
	}
	defer set.Close()

	run := train.Settings{Ranks: j.Ranks, Batch: j.Batch, Accumulate: j.Accumulate, Epochs: cmp.Or(j.Epochs, 1), Steps: j.Steps}
	if j.Epochs == 0 && model.LoRA != nil {
		run.Epochs = finetune.AdapterEpochs(set.Stats().Kind, run.Plan(set.Len(), train.Position{}).StepsPerEpoch)
	}
	steps := run.Plan(set.Len(), train.Position{})
	s.passes, s.samples, s.steps = lmsizing.PassesFor(set.Stats(), set.Len(), j.Batch), set.Len(), steps.Steps
	epoch := float64(set.Len()) / float64(steps.StepSamples())
	s.fullSteps = float64(s.steps/steps.StepsPerEpoch)*epoch + float64(s.steps%steps.StepsPerEpoch)

	s.bytes = 4 * set.Stats().Tokens

	tokens := 0
	s.typical, err = typicalBatch(set, s.passes)
	for _, batch := range s.typical {
		tokens += len(batch.Tokens)
	}
	s.batches = float64(set.Stats().Tokens) / epoch / float64(j.Ranks*tokens)
	return s, err
}

// typicalBatch returns the passes of a batch whose lengths are spread as the set's are.
func typicalBatch(set *corpus.Set, passes lmsizing.Passes) (typical []lm.Batch, _ error) {
	const looks = 1024
	samples := make([]int, min(set.Len(), max(looks, passes.Batch)))
	for i := range samples {
		samples[i] = i * set.Len() / len(samples)
	}
	lengths, err := set.Lengths(samples)
	if err != nil {
		return nil, err
	}
	lengthOf := func(sample int) int { return lengths[(sample*len(lengths)+set.Len()-1)/set.Len()] }
	slices.SortStableFunc(samples, func(a, b int) int { return lengthOf(a) - lengthOf(b) })
	picked, pickedLengths := make([]int, passes.Batch), make([]int, passes.Batch)
	for i := range picked {
		picked[i] = samples[(2*i+1)*len(samples)/(2*len(picked))]
		pickedLengths[i] = lengthOf(picked[i])
	}
	for _, pass := range passes.Cut(picked, pickedLengths) {
		batch, err := passes.Read(set, pass)
		if err != nil {
			return nil, err
		}
		typical = append(typical, batch)
	}
	return typical, nil
}

// silent ignores all that reading data tells of.
type silent struct{ train.Progress }

func (silent) Note(string)                  {}
func (silent) Reading(string, int64, int64) {}
