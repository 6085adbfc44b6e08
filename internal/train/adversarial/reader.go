package adversarial

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
)

// leastReading lets ordinary data be read under a budget that is too small, so that the refusal can name one that would do.
const leastReading = 64 << 20

// A reader opens sets that share a budget.
type reader struct {
	imageset.Options // but for what open fills in
	resources        train.Resources
	progress         Progress
	kept             int64 // by the sets so far
}

// An opener is [imageset.Folder.OpenHeldOut], or the result of split.
type opener func(context.Context, imageset.Options) (*imageset.Set, error)

func split(data imageset.Folder, s imageset.Split) opener {
	return func(ctx context.Context, options imageset.Options) (*imageset.Set, error) {
		return data.Open(ctx, s, options)
	}
}

// open reads a flag's data. It is collective among the processes, and checks that all have the same.
func (r *reader) open(ctx context.Context, flag string, open opener) (*imageset.Set, error) {
	budget, err := r.resources.Budget()
	if err != nil {
		return nil, err
	}
	taken := r.resources.Idle() + r.kept
	r.Scratch, r.Memory = r.resources.OffloadDir, max(budget.Host-taken, leastReading)
	r.Note, r.Checking = r.progress.Note, r.progress.Checking
	set, err := open(ctx, r.Options)
	if large, ok := errors.AsType[*imageset.TooLarge](err); ok {
		// A quarter more, since the parts of a file differ in size.
		return nil, fmt.Errorf("%w; raise --memory to %dMiB or more", err, (taken+large.Needs*5/4)>>20+1)
	}
	if err != nil {
		return nil, err
	}
	if err := r.resources.AgreeOn(ctx, flag, set); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	r.kept += set.Heap(picture.View{}, 0)
	return set, nil
}

// agreeOnModel checks that every process has the same configuration.
func agreeOnModel(ctx context.Context, resources train.Resources, config vision.Config) error {
	return resources.AgreeOnModel(ctx, func() ([]string, error) {
		return []string{
			fmt.Sprintf("%s with %d classes, for images of %v", config.Architecture, config.Classes, config.Shape),
			fmt.Sprintf("the mean %v, std %v, crop %v and filter %q", config.Mean, config.Std, config.CropPct, config.Filter),
		}, nil
	})
}

// checkShape refuses to resize a set like MNIST for small-cnn unasked: it is then most likely the wrong set.
func checkShape(config vision.Config, set *imageset.Set, name string) error {
	if shape, uniform := set.Shape(); config.Architecture == vision.SmallCNN && uniform && shape.Channels == 1 && shape != config.Shape {
		return fmt.Errorf("%s does not suit the model: the images are %v, and the model takes %v; give data like its training images, or --size to resize",
			name, shape, config.Shape)
	}
	return nil
}
