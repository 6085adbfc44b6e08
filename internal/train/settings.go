package train

import (
	"math"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// Settings are the flags of the same names, checked and with their defaults filled in. Train fills in Out and OffloadDir,
// and a trainer Epochs, LR and Schedule if they are zero.
type Settings struct {
	Command   string `json:"-"` // names the trainer, and a new folder if Out is empty
	Flags     Flags  `json:"-"` // for checkpoints to remember
	Model     string `json:"model"`
	Data      string `json:"data"`
	Out       string `json:"out"`
	Overwrite bool   `json:"-"`
	Resume    bool   `json:"-"`
	SaveEvery int    `json:"save_every"` // 0 for by the clock

	Epochs     int    `json:"epochs"`
	Steps      int    `json:"steps"` // 0 for all
	Batch      int    `json:"batch"`
	Accumulate int    `json:"accumulate"`
	Seed       uint64 `json:"seed"`
	InOrder    bool   `json:"in_order"` // samples come as the files have them, unshuffled

	Optimizer   string  `json:"optimizer"`
	LR          float64 `json:"lr"`
	LRMin       float64 `json:"lr_min"`
	Warmup      float64 `json:"warmup"` // steps; below 1, a share of all steps
	Schedule    string  `json:"schedule"`
	WeightDecay float64 `json:"weight_decay"`
	Momentum    float64 `json:"momentum"`
	Clip        float64 `json:"clip"`       // 0 for none
	LossScale   float64 `json:"loss_scale"` // the first, if it is dynamic
	Dynamic     bool    `json:"dynamic_loss_scale"`
	Precision   string  `json:"precision"`

	Ranks int `json:"ranks"`
	Stage int `json:"stage"`
	Resources
}

// saving reports whether the run was asked for checkpoints, and so keeps one when it has finished.
func (s Settings) saving() bool { return s.SaveEvery > 0 || s.Resume }

// Precisions maps the values of --precision to their types.
var Precisions = map[string]device.DType{"float32": device.Float32, "bfloat16": device.BFloat16, "float16": device.Float16}

// engineConfig leaves out where the engine keeps its memory.
func (s Settings) engineConfig(schedule optim.Schedule) zero.Config {
	config := zero.Config{
		Stage:     zero.Stage(s.Stage),
		Precision: Precisions[s.Precision],
		Rule:      s.Rule(),
		Schedule:  schedule,
		LossScale: clip.Static(s.LossScale),
	}
	if s.Dynamic {
		config.LossScale.GrowthInterval = clip.Dynamic().GrowthInterval
	}
	if s.Clip > 0 {
		config.Clip = clip.ByNorm(s.Clip)
	}
	return config
}

// Rule returns the optimizer. For an unknown name that is nil, which the engine refuses.
func (s Settings) Rule() optim.Rule {
	rule := optim.NewAdamW(s.LR)
	rule.Beta1, rule.WeightDecay = s.Momentum, s.WeightDecay
	return map[string]optim.Rule{
		"adamw": rule, "adamw8bit": optim.AdamW8bit(rule), "adam": optim.Adam(rule), "sgd": optim.SGD{LR: s.LR, Momentum: s.Momentum, WeightDecay: s.WeightDecay},
	}[s.Optimizer]
}

// schedule spans a number of steps, which include the whole warm-up.
func (s Settings) schedule(steps int) optim.Schedule {
	warmup := int(s.Warmup)
	if s.Warmup < 1 {
		warmup = int(math.Round(s.Warmup * float64(steps)))
	}
	rest, floor := steps-warmup, s.LRMin/s.LR
	switch s.Schedule {
	case "cyclic":
		return optim.Cyclic(warmup, rest, floor)
	case "cosine":
		return optim.Warmup(warmup, optim.Cosine(rest, floor))
	case "linear":
		return optim.Warmup(warmup, optim.Linear(rest, floor))
	case "multistep":
		drops := optim.MultiStep(0.1, (rest+1)/2, (3*rest+3)/4)
		return optim.Warmup(warmup, func(step int) float64 { return max(drops(step), floor) })
	default:
		return optim.Warmup(warmup, optim.Constant())
	}
}
