package finetune

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/data/corpus"
	"github.com/zeroshard/zeroshard/internal/format/plaintext"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

// A history is the trainer's part of a checkpoint.
type history struct {
	Evaluations []Evaluation `json:"evaluations,omitzero"`
	Rules       corpus.Rules `json:"reading_rules,omitzero"` // corpus.FirstRules if it is absent
}

// readingRules returns those by which the run began to read its data.
func (j *job) readingRules() (corpus.Rules, error) {
	saved := history{Rules: corpus.FirstRules}
	switch resumes, err := j.run.Recall(&saved); {
	case err != nil:
		return 0, err
	case !resumes:
		return corpus.LatestRules, nil
	case saved.Rules < corpus.FirstRules || saved.Rules > corpus.LatestRules:
		return 0, fmt.Errorf("the run reads its data by rules number %d, which take a newer zeroshard than this one", saved.Rules)
	}
	return saved.Rules, nil
}

func (h *history) Resumable(plan train.Plan) error {
	previous := -1
	for _, e := range h.Evaluations {
		if e.Step <= previous || e.Step > plan.From.Step {
			return train.ErrDamaged
		}
		previous = e.Step
	}
	return nil
}

// latest returns the step of the last evaluation, or -1 if there is none.
func (h *history) latest() int {
	if len(h.Evaluations) == 0 {
		return -1
	}
	return h.Evaluations[len(h.Evaluations)-1].Step
}

// add replaces an evaluation of the same step.
func (h *history) add(e Evaluation) {
	if h.latest() == e.Step {
		h.Evaluations = h.Evaluations[:len(h.Evaluations)-1]
	}
	h.Evaluations = append(h.Evaluations, e)
}

// identity takes the model's specs, and whether the trained ones are new instead of from its files.
func (j *job) identity(specs []zero.Spec, newAdapter bool) (train.Identity, error) {
	pretrained := slices.DeleteFunc(slices.Clone(specs), func(spec zero.Spec) bool { return newAdapter && !spec.Frozen })
	s, held := &j.settings, train.Fact{Flag: "--eval-data", Value: "none"}
	if j.held != nil {
		held = train.DataFact(held.Flag, j.held)
	}
	config, err := canonical(filepath.Join(j.model.Folders()[0], rundir.Config))
	if err != nil {
		return train.Identity{}, err
	}
	model, err := train.ModelFact(j.model.Config.ModelType, config, pretrained)
	sorted := func(names []string) string { return strings.Join(slices.Sorted(slices.Values(names)), ",") }
	return train.Identity{
		Fixed: []train.Fact{
			{Flag: "--lora-rank", Value: s.LoRARank}, {Flag: "--lora-alpha", Value: s.LoRAAlpha}, {Flag: "--lora-targets", Value: sorted(s.LoRATargets)},
			{Flag: "--freeze", Value: sorted(s.Freeze)}, model, {Flag: "--seq", Value: s.Seq}, train.DataFact("--data", j.data),
		},
		Free: []train.Fact{{Flag: "--dropout", Value: s.Dropout}, held, {Flag: "--eval-every", Value: s.EvalEvery}},
	}, err
}

// canonical returns a config.json in one spelling, without what only tells how the file came to be.
func canonical(path string) ([]byte, error) {
	text, err := os.ReadFile(path)
	if err != nil {
		return nil, err
	}
	var config map[string]any
	decoder := json.NewDecoder(bytes.NewReader(plaintext.Trim(text)))
	decoder.UseNumber() // which may be beyond a float64
	if err := decoder.Decode(&config); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	delete(config, "transformers_version")
	delete(config, "_name_or_path")
	return json.Marshal(config)
}
