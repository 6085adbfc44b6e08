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
	"github.com/zeroshard/zeroshard/internal/train/attack"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// Settings are the flags of the same names, checked. Run fills in those whose defaults depend on the model or the
// data: LR, Classes and Size if they are 0, and Augment and EvalSamples if they are nil.
type Settings struct {
	train.Settings
	Weights     string   `json:"weights"`
	Classes     int      `json:"classes"`
	Size        int      `json:"size"` // stays 0 if the model's images are not square
	Augment     []string `json:"augment"`
	EvalData    string   `json:"eval_data"`
	EvalSamples *int     `json:"eval_samples"`

	Method         string      `json:"method"`
	Norm           attack.Norm `json:"norm"`
	Eps            float64     `json:"eps"`
	Ramp           float64     `json:"ramp"`
	Alpha          float64     `json:"alpha"`
	AttackSteps    int         `json:"attack_steps"`
	DeltaInit      string      `json:"delta_init"`
	AttackBackward string      `json:"attack_backward"`
	AttackMode     string      `json:"attack_mode"`
	Beta           float64     `json:"beta"` // 0 but for TRADES
	AWP            float64     `json:"awp"`
	EMA            float64     `json:"ema"`
	Recover        bool        `json:"recover"`
	EarlyStop      bool        `json:"early_stop"`
}

// trial returns the PGD of the final score.
func (s *Settings) trial() Trial {
	return Trial{Norm: s.Norm, Eps: s.Eps, Steps: ScoreSteps, Restarts: 1, Seed: s.Seed}
}

// attack returns the one that the method trains on.
func (s *Settings) attack(config vision.Config) attack.PGD {
	ball := s.trial().ball(config)
	a := attack.PGD{Ball: ball, Alpha: float32(s.Alpha), Steps: s.AttackSteps, Resumes: s.DeltaInit == "previous"}
	switch {
	case s.Method == "nfgsm":
		return attack.NFGSM(ball, a.Alpha)
	case s.Method == "trades": // At the clean image itself, the divergence has no gradient.
		a.Noise = ball.Eps / 100
	case s.DeltaInit != "zero":
		a.Noise = ball.Eps
	}
	return a
}

// work returns that of training on an image, in passes of an attack. One that takes the weights' gradients is half as much again.
func (s *Settings) work() float64 {
	learning := 1.5
	if s.Beta > 0 {
		learning *= 2
	}
	if s.AWP > 0 {
		learning *= 2
	}
	return float64(s.AttackSteps) + learning
}

// scores reports whether the run ends with a score.
func (s *Settings) scores() bool { return s.EvalSamples == nil || *s.EvalSamples > 0 }

// The default learning rates.
const (
	ScratchLR    = 5e-3
	pretrainedLR = 1e-4 // of a ResNet
)

// resNetEvalSamples keeps the final PGD to minutes.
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
