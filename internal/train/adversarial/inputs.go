package adversarial

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// A Source says where the images of a score come from.
type Source string

// The sources, in order of preference.
const (
	EvalData     Source = "eval_data"
	TestSplit    Source = "test_split"
	TrainingData Source = "training_data"
)

// Count names a number of the source's images.
func (s Source) Count(n int) string {
	return english.Plural(n, map[Source]string{EvalData: "held-out", TestSplit: "test", TrainingData: "training"}[s]+" image", "")
}

// inputs are what a run reads. All are checked before it writes anything.
type inputs struct {
	train, held *imageset.Set // the same set, if the source is TrainingData
	source      Source
	model       *vision.Model
}

// read fills in the inputs. The caller must Close them, even after an error.
func (in *inputs) read(ctx context.Context, s Settings, data imageset.Folder, progress train.Progress) (err error) {
	request := vision.Request{Model: s.Model, Weights: s.Weights, Size: s.Size, Seed: s.Seed, Progress: progress.Reading}
	if err := s.Processes.LeadThenFollow(ctx, "the opening of the model", func() error { return checkModel(ctx, s, request) }); err != nil {
		return err
	}
	if err := in.readSets(ctx, s, data, earlierOrder(ctx, s, request), progress); err != nil {
		return err
	}
	request.Classes, request.Names = cmp.Or(s.Classes, max(in.train.Classes(), in.held.Classes())), in.train.Names()
	if shape, uniform := in.train.Shape(); uniform {
		request.Data = shape
	}
	request.Note = progress.Note
	if in.model, err = vision.Find(ctx, request); err != nil {
		return err
	}
	if err := agreeOnModel(ctx, s.Resources, in.model.Config); err != nil || s.Size != 0 {
		return err
	}
	return cmp.Or(checkShape(in.model.Config, in.train, data.Name), checkShape(in.model.Config, in.held, cmp.Or(s.EvalData, data.Name)))
}

// checkModel finds what it can before the data is read, which may take long.
func checkModel(ctx context.Context, s Settings, request vision.Request) error {
	if filepath.Base(s.Weights) == rundir.Weights && s.CheckOutIsNot(filepath.Dir(s.Weights)) != nil {
		return fmt.Errorf("the run would replace --weights %s; choose an --out other than its folder", s.Weights)
	}
	if vision.TakesDataShape(s.Model) {
		return nil
	}
	request.Classes = cmp.Or(s.Classes, 2)
	model, err := vision.Find(ctx, request)
	if err != nil {
		return err
	}
	model.Close()
	if !model.Pretrained {
		return nil
	}
	return s.CheckOutIsNot(s.Model)
}

// earlierOrder returns the classes of the weights that the run starts from: its checkpoint's, or else the model's.
func earlierOrder(ctx context.Context, s Settings, request vision.Request) []string {
	if s.Resume && rundir.HasCheckpoint(s.Out) {
		return vision.NamesIn(s.Out)
	}
	return request.TrainedNames(ctx)
}

func (in *inputs) readSets(ctx context.Context, s Settings, data imageset.Folder, order []string, progress train.Progress) (err error) {
	r := reader{Options: imageset.Options{Classes: s.Classes, Order: order}, resources: s.Resources, progress: progress}
	if in.train, err = r.openSplit(ctx, "--data", data, imageset.Train); err != nil {
		return err
	}
	r.Names, r.Order = in.train.Names(), nil
	if s.EvalData != "" {
		in.source, r.Classes = EvalData, cmp.Or(s.Classes, in.train.Classes())
		in.held, err = r.open(ctx, "--eval-data", imageset.Dir(s.EvalData).OpenHeldOut)
		return err
	}
	in.source = TestSplit
	if in.held, err = r.openSplit(ctx, "test split", data, imageset.Test); errors.Is(err, imageset.ErrNoSplit) {
		in.source, in.held, err = TrainingData, in.train, nil
	}
	return err
}

// heap returns what both sets keep, and what so many ranks take to load from either.
func (in *inputs) heap(view picture.View, ranks int) int64 {
	if in.held == in.train {
		return in.train.Heap(view, ranks)
	}
	return max(in.train.Heap(view, ranks)+in.held.Heap(view, 0), in.train.Heap(view, 0)+in.held.Heap(view, ranks))
}

func (in *inputs) Close() {
	if in.model != nil {
		in.model.Close()
	}
	if in.held != nil && in.held != in.train {
		_ = in.held.Close() // Its files were only read, or are scratch.
	}
	if in.train != nil {
		_ = in.train.Close()
	}
}

// A reader opens sets that share a budget.
type reader struct {
	imageset.Options // but for what open fills in
	resources        train.Resources
	progress         train.Progress
	kept             int64 // by the sets so far
}

// open reads a flag's data. It is collective among the processes, and checks that all have the same.
func (r *reader) open(ctx context.Context, flag string, open func(context.Context, imageset.Options) (*imageset.Set, error)) (*imageset.Set, error) {
	const leastRoom = 64 << 20
	r.Scratch, r.Note, r.Checking = r.resources.OffloadDir, r.progress.Note, r.progress.Checking
	set, err := train.ReadData(ctx, r.resources, flag, r.kept, leastRoom, func(room int64) (*imageset.Set, int64, error) {
		r.Memory = room
		set, err := open(ctx, r.Options)
		if large, ok := errors.AsType[*imageset.TooLarge](err); ok {
			return nil, large.Needs * 5 / 4, err // A quarter more, since the parts of a file differ in size.
		}
		return set, 0, err
	})
	if err == nil {
		r.kept += set.Heap(picture.View{}, 0)
	}
	return set, err
}

func (r *reader) openSplit(ctx context.Context, flag string, data imageset.Folder, split imageset.Split) (*imageset.Set, error) {
	return r.open(ctx, flag, func(ctx context.Context, o imageset.Options) (*imageset.Set, error) { return data.Open(ctx, split, o) })
}

// agreeOnModel checks that every process has the same configuration.
func agreeOnModel(ctx context.Context, resources train.Resources, config vision.Config) error {
	return resources.Agree(ctx, "--model", func() ([]string, error) {
		return []string{
			fmt.Sprintf("%s with %d classes, for images of %v", config.Architecture, config.Classes, config.Shape),
			fmt.Sprintf("the mean %v, std %v, crop %v and filter %q", config.Mean, config.Std, config.CropPct, config.Filter),
		}, nil
	})
}

// checkShape refuses to resize a set like MNIST unasked, for a model that took its data's shape: it is then most likely the wrong set.
func checkShape(config vision.Config, set *imageset.Set, name string) error {
	if shape, uniform := set.Shape(); vision.TakesDataShape(config.Architecture) && uniform && shape.Channels == 1 && shape != config.Shape {
		return fmt.Errorf("%s does not suit the model: the images are %v, and the model takes %v; give data like its training images, or --size to resize",
			name, shape, config.Shape)
	}
	return nil
}
