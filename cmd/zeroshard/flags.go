package main

import (
	"cmp"
	"fmt"
	"math"
	"runtime"
	"strings"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// trainFlags are those that every trainer has. Each sets the defaults that are variables.
type trainFlags struct {
	Out       path `placeholder:"DIR" help:"Folder for the results. Default: a new one under runs/."`
	Overwrite bool `help:"Replace an earlier run's results in --out, once this run has weights."`
	SaveEvery *int `placeholder:"N" help:"Save a checkpoint in --out every N steps, and after the last. Default: every few minutes, until the run has finished. Ctrl-C, SIGTERM, SIGHUP and SIGUSR1 save one in any case."`
	Resume    bool `help:"Continue from the checkpoint in --out, with its flags for those that are left out, or start afresh if there is none. The last step is saved."`

	Epochs     *int   `group:"Steps" placeholder:"N" help:"Times through the training set. Default: ${epochs}."`
	Steps      *int   `group:"Steps" placeholder:"N" help:"Stop after this many steps. The schedule still spans all the epochs."`
	Batch      int    `group:"Steps" placeholder:"N" default:"${batch}" help:"Samples for each rank in each pass."`
	Accumulate int    `group:"Steps" placeholder:"N" default:"1" help:"Passes in each step."`
	InOrder    bool   `group:"Steps" help:"Take the samples in the order of their files, instead of shuffling them."`
	Seed       uint64 `group:"Steps" placeholder:"N" default:"0" help:"Fixes the first weights, the order of samples and every random draw."`

	Optimizer   string     `group:"Optimizer" placeholder:"NAME" default:"adamw" enum:"adamw,adamw8bit,adam,sgd" help:"adamw, adamw8bit (with its moments in a quarter of the memory), adam or sgd."`
	LR          *float64   `group:"Optimizer" placeholder:"X" help:"Peak learning rate. Default: ${lr}."`
	LRMin       float64    `group:"Optimizer" placeholder:"X" default:"0" help:"Rate below which the schedule does not decay."`
	Schedule    *string    `group:"Optimizer" placeholder:"NAME" enum:"constant,cosine,linear,cyclic,multistep" help:"constant, cosine, linear, cyclic (one rise and fall) or multistep (a tenth at 1/2 and again at 3/4). Default: ${schedule}."`
	Warmup      *float64   `group:"Optimizer" placeholder:"X" help:"Steps in which the rate rises; below 1, a share of all steps. Default: 0.4 for cyclic, otherwise 0."`
	WeightDecay *float64   `group:"Optimizer" placeholder:"X" help:"Default: 0.01 for adamw and adamw8bit, otherwise 0."`
	Momentum    float64    `group:"Optimizer" placeholder:"X" default:"0.9" help:"SGD's momentum, or Adam's beta1."`
	Clip        float64    `group:"Optimizer" placeholder:"X" default:"1" help:"Greatest gradient norm; 0 turns clipping off."`
	Precision   string     `group:"Optimizer" placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16" help:"What the model computes in: float32, bfloat16 or float16."`
	LossScale   *lossScale `group:"Optimizer" placeholder:"X" help:"A number, or dynamic. Default: dynamic for float16, otherwise 1."`

	Ranks     int           `group:"Engine" placeholder:"N" default:"${ranks}" help:"Data-parallel ranks, all in this process. Under mpirun or srun, each of its processes is a rank instead."`
	Stage     int           `group:"Engine" placeholder:"N" default:"3" help:"What is sharded: 1, optimizer state; 2, gradients too; 3, weights too."`
	Resources resourceFlags `embed:""`
}

// resourceFlags say what a command may use.
type resourceFlags struct {
	On deviceFlags `embed:"" set:"gpu_default=most of what is free"`

	Memory     size `group:"Engine" placeholder:"SIZE" help:"Cap on each process's resident size, such as 512MiB; the rest goes to --offload-dir. Default: nine tenths of the memory that is available, shared among a machine's processes."`
	OffloadDir path `group:"Engine" placeholder:"DIR" help:"Folder for what exceeds --memory, and for data in the form that it is read from. Nothing is left there. Default: ${offload}."`
	Trace      path `group:"Engine" placeholder:"FILE" help:"Write a trace of compute, transfers and waits, for Perfetto or chrome://tracing."`

	Launch launchFlags `embed:""`
}

// deviceFlags say what a command computes on.
type deviceFlags struct {
	Device       string     `group:"Engine" placeholder:"NAME" default:"cpu" enum:"cpu,cuda" help:"cpu, or cuda for NVIDIA GPUs, which the ranks take in turn."`
	DeviceMemory deviceSize `group:"Engine" placeholder:"SIZE" help:"Cap on what each process allocates on each GPU, such as 8GiB, or min for just enough that only weights and gradients cross; the rest goes to the host, under --memory. Default: ${gpu_default}."`
}

func (d deviceFlags) check(f *faults) {
	f.That(d.DeviceMemory == 0 || d.Device == "cuda", "--device", d.Device, "cuda for --device-memory to apply")
}

func (r resourceFlags) check(f *faults, ranks int) {
	f.count("--ranks", ranks, comm.MaxRanks)
	r.On.check(f)
	r.Launch.check(f)
}

// resources also holds the Go heap to the budget, until a job has been sized and gives it less.
func (r resourceFlags) resources(processes launch.Processes, offloadDir string) train.Resources {
	if r.Memory > 0 {
		confine(max(int64(r.Memory)-sizing.Program-processes.Share.Library, sizing.Program), runtime.GOMAXPROCS(0))
	}
	return train.Resources{
		Device: r.On.Device, DeviceMemory: int64(r.On.DeviceMemory), Memory: int64(r.Memory),
		OffloadDir: cmp.Or(string(r.OffloadDir), offloadDir), Trace: string(r.Trace), Processes: processes, Confine: confine,
	}
}

// maxCount is far beyond any real use, and keeps the product of any three counts within an int.
const maxCount = 1_000_000

type faults struct{ fault.Fields }

func (f *faults) count(flag string, n, most int) {
	f.That(within(n, 1, most), flag, n, fmt.Sprintf("from 1 to %d", most))
}

func (f *faults) number(flag string, x, least, most float64) {
	f.That(within(x, least, most), flag, x, fmt.Sprintf("from %g to %g", least, most))
}

func (f *faults) momentum(x float64) {
	f.That(x >= 0 && x < 1, "--momentum", x, "at least 0 and below 1")
}

// check takes what --schedule defaults to, and the highest rate that --lr may.
func (t *trainFlags) check(f *faults, defaultSchedule string, defaultLR float64) {
	f.count("--save-every", valueOr(t.SaveEvery, 1), math.MaxInt32)
	f.That(!t.Resume || t.Out != "", "--out", "absent", "given for --resume to apply")
	f.count("--epochs", valueOr(t.Epochs, 1), maxCount)
	f.count("--steps", valueOr(t.Steps, 1), math.MaxInt32)
	f.count("--batch", t.Batch, maxCount)
	f.count("--accumulate", t.Accumulate, maxCount)

	lr, schedule := valueOr(t.LR, defaultLR), valueOr(t.Schedule, defaultSchedule)
	f.number("--lr", lr, 1e-30, 1e3)
	f.That(t.LRMin == 0 || within(t.LRMin, 0, lr), "--lr-min", t.LRMin, "from 0 to --lr")
	f.That(t.LRMin == 0 || schedule != "constant", "--schedule", schedule, "one that decays for --lr-min to apply")
	warmup := valueOr(t.Warmup, 0)
	f.That(within(warmup, 0, math.MaxInt32) && (warmup < 1 || warmup == math.Trunc(warmup)),
		"--warmup", warmup, "a whole number of steps, or a share of them below 1")
	f.number("--weight-decay", valueOr(t.WeightDecay, 0), 0, 1e3)
	f.momentum(t.Momentum)
	f.NonNegative("--clip", t.Clip)

	f.count("--stage", t.Stage, 3)
	t.Resources.check(f, t.Ranks)
}

// settings fills in the defaults that depend on other flags. It leaves the rate to the trainer, and so the epochs and the
// schedule if their defaults are zero.
func (t *trainFlags) settings(processes launch.Processes, parsed *kong.Context, model, data path, epochs int, schedule string) train.Settings {
	warmup, weightDecay, scale := 0.0, 0.0, lossScale{initial: 1}
	if schedule = valueOr(t.Schedule, schedule); schedule == "cyclic" {
		warmup = 0.4
	}
	if strings.HasPrefix(t.Optimizer, "adamw") {
		weightDecay = 0.01
	}
	if t.Precision == "float16" {
		scale = dynamicScale
	}
	scale = valueOr(t.LossScale, scale)
	ranks, _ := processes.Ranks(t.Ranks)
	return train.Settings{
		Command: parsed.Command(), Flags: flagsToRemember(parsed),
		Model: string(model), Data: string(data), Out: string(t.Out), Overwrite: t.Overwrite,
		Resume: t.Resume, SaveEvery: valueOr(t.SaveEvery, 0),
		Epochs: valueOr(t.Epochs, epochs), Steps: valueOr(t.Steps, 0), Batch: t.Batch, Accumulate: t.Accumulate, InOrder: t.InOrder, Seed: t.Seed,
		Optimizer: t.Optimizer, LR: valueOr(t.LR, 0), LRMin: t.LRMin, Schedule: schedule, Warmup: valueOr(t.Warmup, warmup),
		WeightDecay: valueOr(t.WeightDecay, weightDecay), Momentum: t.Momentum, Clip: t.Clip,
		Precision: t.Precision, LossScale: scale.initial, Dynamic: scale.dynamic,
		Ranks: ranks, Stage: t.Stage, Resources: t.Resources.resources(processes, ""),
	}
}
