package finetune

import (
	"context"
	"fmt"
	"hash/crc32"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/internal/hub"
	"github.com/zeroshard/zeroshard/internal/lm"
	"github.com/zeroshard/zeroshard/internal/pretrained"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/train"
)

// openModel is collective among the processes, and checks that all have the same configuration.
func openModel(ctx context.Context, name string, options lm.Options, resources train.Resources, progress Progress) (model *pretrained.Model, err error) {
	err = resources.Crew.LeadThenFollow(ctx, "the opening of the model", func() (err error) {
		model, err = pretrained.Open(ctx, pretrained.Request{Name: name, Want: hub.Whole, Options: options, Progress: progress.Reading})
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
