package adversarial

import (
	"context"
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/internal/vision"
)

// maxStepValues bounds the pixels of a step's images, and so its activations, to a few gigabytes.
const maxStepValues = 1 << 26

// inputs are what a run reads. All are checked before it writes anything.
type inputs struct {
	train, test *imageset.Set // to be closed
	model       *vision.Model // to be closed
}

func readInputs(ctx context.Context, s Settings, data imageset.Folder) (in inputs, err error) {
	defer func() {
		if err != nil {
			in.closeSets()
		}
	}()
	if in.train, err = data.Open(ctx, imageset.Train, imageset.Options{Scratch: s.OffloadDir}); err != nil {
		return in, err
	}
	if in.test, err = data.Open(ctx, imageset.Test, imageset.Options{Scratch: s.OffloadDir, Names: in.train.Names()}); err != nil {
		return in, err
	}
	shape, _ := in.train.Shape()
	if test, uniform := in.test.Shape(); !uniform || shape != test {
		return in, fmt.Errorf("%s has training images of %v and test images of %v; use files from the same data set",
			data.Name, shape, test)
	}
	if n, most := s.Plan(in.train.Len()).StepSamples(), maxStepValues/shape.Len(); n > most {
		return in, fmt.Errorf("a step of %d images of %v is over the limit of %d; lower --batch, --accumulate or --ranks", n, shape, most)
	}

	if s.Model == vision.SmallCNN {
		request := vision.Request{Model: s.Model, Data: shape, Classes: max(in.train.Classes(), in.test.Classes()), Seed: s.Seed}
		if in.model, err = vision.Find(ctx, request); err != nil {
			return in, fmt.Errorf("cannot train on %s: %w; choose other --data", data.Name, err)
		}
		return in, nil
	}
	if _, err := os.Stat(s.Model); err != nil {
		return in, fmt.Errorf("no such model (%w); give --model %s, or the folder of a finished run", err, vision.SmallCNN)
	}
	if err := s.CheckOutIsNot(s.Model); err != nil {
		return in, err
	}
	in.model, err = OpenModel(s.Model, data.Name, in.train, in.test)
	return in, err
}

func (in inputs) closeSets() {
	for _, set := range []*imageset.Set{in.train, in.test} {
		if set != nil {
			set.Close()
		}
	}
}

// OpenModel opens the model that a run saved, if it can take the sets of the named data. The caller must Close it.
func OpenModel(dir, data string, sets ...*imageset.Set) (*vision.Model, error) {
	model, err := vision.Open(dir)
	if err != nil {
		return nil, err
	}
	for _, set := range sets {
		if err := fits(model.Config, set); err != nil {
			model.Close()
			return nil, fmt.Errorf("%s does not suit %s: %w; give --data like that which the model was trained on", data, dir, err)
		}
	}
	return model, nil
}

func fits(c vision.Config, set *imageset.Set) error {
	if shape, _ := set.Shape(); shape != c.Shape {
		return fmt.Errorf("the images are %v, and the model takes %v", shape, c.Shape)
	}
	if set.Classes() > c.Classes {
		return fmt.Errorf("the labels go up to %d, and the model has classes 0 to %d", set.Classes()-1, c.Classes-1)
	}
	return nil
}
