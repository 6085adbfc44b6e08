package main

import (
	"cmp"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/check"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/train"
)

// trainFlags are those that every trainer has.
type trainFlags struct {
	Out       path `placeholder:"DIR" help:"Folder for the results. Default: a new one under runs/."`
	Overwrite bool `help:"Replace an earlier run's results in --out, once this run has weights."`

	Epochs     int    `group:"Steps" placeholder:"N" default:"10" help:"Times through the training set."`
	Steps      *int   `group:"Steps" placeholder:"N" help:"Stop after this many steps. The schedule still spans all the epochs."`
	Batch      int    `group:"Steps" placeholder:"N" default:"50" help:"Samples for each rank in each pass."`
	Accumulate int    `group:"Steps" placeholder:"N" default:"1" help:"Passes in each step."`
	Seed       uint64 `group:"Steps" placeholder:"N" default:"0" help:"Fixes the first weights, the order of samples and every random draw."`

	Optimizer   string     `group:"Optimizer" placeholder:"NAME" default:"adamw" enum:"adamw,adam,sgd" help:"adamw, adam or sgd."`
	LR          float64    `group:"Optimizer" placeholder:"X" default:"5e-3" help:"Peak learning rate."`
	LRMin       float64    `group:"Optimizer" placeholder:"X" default:"0" help:"Rate below which the schedule does not decay."`
	Schedule    string     `group:"Optimizer" placeholder:"NAME" default:"cyclic" enum:"constant,cosine,linear,cyclic,multistep" help:"constant, cosine, linear, cyclic (one rise and fall) or multistep (a tenth at 1/2 and again at 3/4)."`
	Warmup      *float64   `group:"Optimizer" placeholder:"X" help:"Steps in which the rate rises; below 1, a share of all steps. Default: 0.4 for cyclic, otherwise 0."`
	WeightDecay *float64   `group:"Optimizer" placeholder:"X" help:"Default: 0.01 for adamw, otherwise 0."`
	Momentum    float64    `group:"Optimizer" placeholder:"X" default:"0.9" help:"SGD's momentum, or Adam's beta1."`
	Clip        float64    `group:"Optimizer" placeholder:"X" default:"1" help:"Greatest gradient norm; 0 turns clipping off."`
	Precision   string     `group:"Optimizer" placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16" help:"What the model computes in: float32, bfloat16 or float16."`
	LossScale   *lossScale `group:"Optimizer" placeholder:"X" help:"A number, or dynamic. Default: dynamic for float16, otherwise 1."`

	Ranks      int    `group:"Engine" placeholder:"N" default:"2" help:"Data-parallel ranks, all in this process."`
	Stage      int    `group:"Engine" placeholder:"N" default:"3" help:"What is sharded: 1, optimizer state; 2, gradients too; 3, weights too."`
	Device     string `group:"Engine" placeholder:"NAME" default:"cpu" help:"Only cpu is supported."`
	Memory     size   `group:"Engine" placeholder:"SIZE" help:"Cap on the engine's pool (weights, gradients and optimizer state, for all ranks together), such as 2MiB; the rest goes to --offload-dir. Data, activations and the Go runtime are not counted. Default: no cap."`
	OffloadDir path   `group:"Engine" placeholder:"DIR" help:"Folder for what exceeds --memory. Default: --out."`
}

// maxCount is far beyond any real use, and keeps the product of any three counts within an int.
const maxCount = 1_000_000

type faults struct{ check.Faults }

func (f *faults) count(flag string, n, most int) {
	f.That(within(n, 1, most), flag, n, fmt.Sprintf("from 1 to %d", most))
}

func (f *faults) number(flag string, x, least, most float64) {
	f.That(within(x, least, most), flag, x, fmt.Sprintf("from %g to %g", least, most))
}

func (f *faults) machine(ranks int, device string) {
	f.count("--ranks", ranks, comm.MaxRanks)
	f.That(device == "cpu", "--device", device, "cpu, the only device supported")
}

func (t *trainFlags) check(f *faults) {
	f.count("--epochs", t.Epochs, maxCount)
	f.count("--steps", valueOr(t.Steps, 1), math.MaxInt32)
	f.count("--batch", t.Batch, maxCount)
	f.count("--accumulate", t.Accumulate, maxCount)

	f.number("--lr", t.LR, 1e-30, 1e3)
	f.That(t.LRMin == 0 || within(t.LRMin, 0, t.LR), "--lr-min", t.LRMin, "from 0 to --lr")
	f.That(t.LRMin == 0 || t.Schedule != "constant", "--schedule", t.Schedule, "one that decays for --lr-min to apply")
	warmup := valueOr(t.Warmup, 0)
	f.That(within(warmup, 0, math.MaxInt32) && (warmup < 1 || warmup == math.Trunc(warmup)),
		"--warmup", warmup, "a whole number of steps, or a share of them below 1")
	f.number("--weight-decay", valueOr(t.WeightDecay, 0), 0, 1e3)
	f.That(t.Momentum >= 0 && t.Momentum < 1, "--momentum", t.Momentum, "at least 0 and below 1")
	f.NonNegative("--clip", t.Clip)

	f.machine(t.Ranks, t.Device)
	f.count("--stage", t.Stage, 3)
	f.That(t.OffloadDir == "" || t.Memory > 0, "--offload-dir", t.OffloadDir, "given with --memory, without which nothing is offloaded")
}

// settings fills in the defaults that depend on other flags.
func (t *trainFlags) settings(command string, model, data path) train.Settings {
	warmup, weightDecay, scale := 0.0, 0.0, lossScale{initial: 1}
	if t.Schedule == "cyclic" {
		warmup = 0.4
	}
	if t.Optimizer == "adamw" {
		weightDecay = 0.01
	}
	if t.Precision == "float16" {
		scale = dynamicScale
	}
	scale = valueOr(t.LossScale, scale)
	out := cmp.Or(string(t.Out), rundir.NewPath(command))
	return train.Settings{
		Model: string(model), Data: string(data), Out: out, Overwrite: t.Overwrite,
		Epochs: t.Epochs, Steps: valueOr(t.Steps, 0), Batch: t.Batch, Accumulate: t.Accumulate, Seed: t.Seed,
		Optimizer: t.Optimizer, LR: t.LR, LRMin: t.LRMin, Schedule: t.Schedule, Warmup: valueOr(t.Warmup, warmup),
		WeightDecay: valueOr(t.WeightDecay, weightDecay), Momentum: t.Momentum, Clip: t.Clip,
		Precision: t.Precision, LossScale: scale.initial, Dynamic: scale.dynamic,
		Ranks: t.Ranks, Stage: t.Stage, Device: t.Device, Memory: int64(t.Memory), OffloadDir: cmp.Or(string(t.OffloadDir), out),
	}
}
