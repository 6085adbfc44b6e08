package finetune

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/model/pretrained"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

// openModel downloads no weights. It is collective among the processes, and checks that all have the same configuration.
func openModel(ctx context.Context, name string, options lm.Options, resources train.Resources, progress Progress) (model *pretrained.Model, err error) {
	err = resources.Crew.LeadThenFollow(ctx, "the opening of the model", func() (err error) {
		model, err = pretrained.Open(ctx, pretrained.Request{Name: name, Want: hub.AllButWeights, Options: options, Progress: progress.Reading})
		return err
	})
	if err != nil {
		return nil, err
	}
	return model, resources.AgreeOnModel(ctx, func() ([]string, error) {
		config, err := os.ReadFile(filepath.Join(model.Folders()[0], rundir.Config))
		facts := []string{fmt.Sprintf("a %s with the checksum %08x", rundir.Config, crc32.ChecksumIEEE(config))}
		if lora := model.LoRA; lora != nil {
			facts = append(facts, fmt.Sprintf("an adapter of rank %d and alpha %g", lora.Rank, lora.Alpha))
		}
		return facts, err
	})
}

// loadWeights downloads those of a model from the hub, and makes specs take their values. It is collective.
func loadWeights(ctx context.Context, model *pretrained.Model, specs []zero.Spec, resources train.Resources, progress Progress) error {
	if err := resources.Crew.LeadThenFollow(ctx, "the download of the weights", func() error { return model.Fetch(ctx, progress.Reading) }); err != nil {
		return err
	}
	return model.Load(specs)
}
