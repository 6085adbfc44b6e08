package finetune

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// openModel downloads no weights. It is collective among the processes, and checks that all have the same configuration.
func openModel(ctx context.Context, name string, options lm.Options, resources train.Resources, progress train.Progress) (model *language.Model, err error) {
	err = resources.Processes.LeadThenFollow(ctx, "the opening of the model", func() (err error) {
		model, err = language.Open(ctx, language.Request{Name: name, Want: hub.AllButWeights, Options: options, Progress: progress.Reading, OnGPU: resources.Device == "cuda"})
		return err
	})
	if err != nil {
		return nil, err
	}
	return model, resources.Agree(ctx, "--model", func() ([]string, error) {
		config, err := os.ReadFile(filepath.Join(model.Folders()[0], rundir.Config))
		facts := []string{fmt.Sprintf("a %s with the checksum %08x", rundir.Config, crc32.ChecksumIEEE(config))}
		if lora := model.LoRA; lora != nil {
			facts = append(facts, fmt.Sprintf("an adapter of rank %d and alpha %g", lora.Rank, lora.Alpha))
		}
		return facts, err
	})
}

// loadWeights downloads those of a model from the hub, and makes specs take their values. It is collective.
func loadWeights(ctx context.Context, model *language.Model, specs []zero.Spec, resources train.Resources, progress train.Progress) error {
	if err := resources.Processes.LeadThenFollow(ctx, "the download of the weights", func() error { return model.Fetch(ctx, progress.Reading) }); err != nil {
		return err
	}
	return model.Load(specs)
}

// identity takes the model's specs, and whether the trained ones are new instead of from its files.
func (j *job) identity(specs []zero.Spec, newAdapter bool) (train.Identity, error) {
	pretrained := slices.DeleteFunc(slices.Clone(specs), func(spec zero.Spec) bool { return newAdapter && !spec.Frozen })
	s, held := &j.settings, train.Fact{Flag: train.HeldOutFlag, Value: "none"}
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
			{Flag: "--freeze", Value: sorted(s.Freeze)}, {Flag: "--quantize", Value: s.Quantize}, model,
			{Flag: "--seq", Value: s.Seq}, train.DataFact("--data", j.data),
			{Flag: "--keep-best", Value: s.KeepBest},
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

// describeModel writes the model's config and companions to the run's folder.
func (j *job) describeModel(dir *rundir.Dir) error {
	files := j.model.Description()
	for _, name := range slices.Sorted(maps.Keys(files)) {
		if err := dir.Write(name, files[name]); err != nil {
			return err
		}
	}
	return nil
}

// ResultBytes returns about how much the folder of a run with such a file of weights will hold.
func ResultBytes(file string, specs []zero.Spec) int64 {
	const others = 32 << 20 // the largest tokenizers, and more
	written := slices.DeleteFunc(slices.Clone(specs), func(spec zero.Spec) bool { return spec.Frozen && file != rundir.Weights })
	return others + 4*sizing.Elements(written...)
}
