package adversarial

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// Settings are the flags of the same names, checked. Run fills in those whose defaults depend on the model or the
// data: LR, Classes and Size if they are 0, and Augment and EvalSamples if they are nil. Method is only a name: the
// fields after it say what the attack does.
type Settings struct {
	train.Settings
	Weights     string   `json:"weights"`
	Classes     int      `json:"classes"`
	Size        int      `json:"size"` // stays 0 if the model's images are not square
	Augment     []string `json:"augment"`
	EvalData    string   `json:"eval_data"`
	EvalSamples *int     `json:"eval_samples"`

	Method         string  `json:"method"`
	Eps            float64 `json:"eps"`
	Alpha          float64 `json:"alpha"`
	AttackSteps    int     `json:"attack_steps"`
	DeltaInit      string  `json:"delta_init"`
	AttackBackward string  `json:"attack_backward"`
	AttackMode     string  `json:"attack_mode"`
	EarlyStop      bool    `json:"early_stop"`
}

// scores reports whether the run ends with a score.
func (s *Settings) scores() bool { return s.EvalSamples == nil || *s.EvalSamples > 0 }

// The default learning rates.
const (
	ScratchLR    = 5e-3
	pretrainedLR = 1e-4 // of a ResNet
)

// resNetEvalSamples keeps the final attack to minutes.
const resNetEvalSamples = 64

// maxStepValues bounds the pixels of a step's images, all of which are in memory at once.
const maxStepValues = math.MaxInt32

var attackModes = map[string]nn.Mode{"train": nn.Training, "frozen": nn.Probing, "eval": nn.Evaluation}

// resolve fills in the defaults that are left, and checks what depends on them.
func (s *Settings) resolve(in *inputs) error {
	config := in.model.Config
	lr, augment, samples := ScratchLR, []string{}, in.held.Len()
	if config.Architecture != vision.SmallCNN {
		augment, samples = []string{"crop", "flip"}, resNetEvalSamples
		if in.model.Pretrained {
			lr = pretrainedLR
		}
	}
	if s.Augment == nil {
		s.Augment = augment
	}
	if config.Height == config.Width {
		s.Size = config.Height
	}
	s.LR, s.Classes = cmp.Or(s.LR, lr), config.Classes
	s.EvalSamples = new(min(*cmp.Or(s.EvalSamples, &samples), in.held.Len()))

	if n, most := s.Plan(in.train.Len(), train.Position{}).StepSamples(), maxStepValues/config.Len(); n > most {
		return fmt.Errorf("a step of %d images of %v is over the limit of %d; lower --batch, --accumulate or --ranks", n, config.Shape, most)
	}
	return nil
}

func (s *Settings) augment(epoch int) imageset.Augment {
	return imageset.Augment{
		Crop: slices.Contains(s.Augment, "crop"), Flip: slices.Contains(s.Augment, "flip"),
		Draws: random.New(s.Seed, "augment").Split(uint64(epoch)),
	}
}
