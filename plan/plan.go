// Package plan says what fine-tuning a language model would take, without loading a weight: memory, disk, traffic and
// time, for any size of model and cluster. It is `zeroshard plan` as a call, and `zeroshard finetune` sizes itself by the same
// code. For an engine with parameters of your own, see [zero.Measure].
package plan

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/model/hub"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/internal/train/lmsizing"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// A Job describes a run. But for Model, each zero value means finetune's default.
type Job struct {
	// Model is a config.json, a folder with one, or a name on the Hugging Face hub, from which only that file is fetched,
	// and with Data the tokenizer.
	Model string
	// Data, unless it is empty, is a file or a folder as finetune takes it, with the fields of its rows if they have
	// unusual names. Without it, every sample is taken to have Seq tokens.
	Data, TextField, PromptField, CompletionField string
	// Batch is the samples in each of a rank's batches (8), Seq the most tokens in each (256, or fewer if the model takes
	// fewer; but examples in Data are whole), and Accumulate the batches in a step (1).
	Batch, Seq, Accumulate int
	// Epochs and Steps end a run on Data, whichever comes first.
	Epochs, Steps int
	// Ranks (1) are spread evenly over Processes (1). If there are several, each has room for MPI.
	Ranks, Processes int
	// Stage, Precision and Rule (AdamW) are as in [zero.Config].
	Stage     zero.Stage
	Precision device.DType
	Rule      optim.Rule
	// LoRARank, unless it is 0, trains adapters of that rank on LoRATargets (every linear layer of the blocks).
	LoRARank    int
	LoRATargets []string
	// Freeze holds patterns of the names of parameters that are not trained.
	Freeze []string
	// NF4 keeps the frozen linear layers of a job with an adapter in that type.
	NF4 bool
	// Dropout is the chance of dropping a value.
	Dropout float64
	// Memory is the budget of each process in bytes (nine tenths of what is available to this one).
	Memory int64
	// GPUs, unless it is 0, is the number that each process sees. Its ranks take them in turn.
	GPUs int
	// DeviceMemory is a process's budget on each GPU in bytes, or [LeastDeviceMemory] (no cap). No GPU need be at hand.
	DeviceMemory int64
	// Out is the folder of the run (the working directory), and OffloadDir that of its swap file (Out).
	Out, OffloadDir string
	// Probe times this machine for a few seconds, to estimate a step. It does so only for one process on the CPU, and
	// for a job that swaps only if OffloadDir can be written.
	Probe bool
}

// LeastDeviceMemory is the DeviceMemory that asks for the least with which only weights go up to the GPU, and only
// gradients come down. [Plan.DeviceLeast] is the least that would do at all.
const LeastDeviceMemory = sizing.Minimum

// A Plan is what a job takes. Sizes are in bytes.
type Plan struct {
	// Parameters counts the model's, and Trained those that are not frozen.
	Parameters int64 `json:"parameters"`
	Trained    int64 `json:"trained"`

	// Budget is the job's Memory, and Least the least that would do. If Budget is less, the rest is the plan for Least.
	Budget int64 `json:"budget"`
	Least  int64 `json:"least"`
	// Host is a process's peak resident size, of which Runtime is for the program, the Go heap, MPI, NVIDIA's
	// libraries and the buffers of a save. Disk is the space that it sets aside for offloading.
	Host    int64 `json:"host"`
	Runtime int64 `json:"runtime"`
	Disk    int64 `json:"disk"`
	// DiskRead and DiskWritten estimate a process's traffic in a step.
	DiskRead    int64 `json:"disk_read"`
	DiskWritten int64 `json:"disk_written"`

	// GPUs counts those that a process uses. On each, it has DeviceBudget (0 for no cap), needs DeviceLeast, and
	// allocates at most Device.
	GPUs         int   `json:"gpus"`
	DeviceBudget int64 `json:"device_budget"`
	DeviceLeast  int64 `json:"device_least"`
	Device       int64 `json:"device"`

	// Checkpoint is the size of one, of all the ranks together, or a little more. CheckpointDisk is the space that saving
	// needs besides Disk, since the old checkpoint stays until the new one is whole.
	Checkpoint     int64 `json:"checkpoint"`
	CheckpointDisk int64 `json:"checkpoint_disk"`
	// Download is about the size of the weights, if the hub's cache lacks them, and Results that of the run's other files.
	Download int64 `json:"download"`
	Results  int64 `json:"results"`
	// Volumes sets all that needs disk space beside what is free, on each of this machine's file systems that has a part in it.
	Volumes []Volume `json:"volumes"`

	// Samples and Steps are those of a run on Data.
	Samples int `json:"samples,omitzero"`
	Steps   int `json:"steps,omitzero"`
	// StepSeconds and RunSeconds are the estimates of a Probe, which leave out loading, evaluating and saving.
	StepSeconds float64 `json:"step_seconds,omitzero"`
	RunSeconds  float64 `json:"run_seconds,omitzero"`

	// Each rank holds Weights, Gradients, Optimizer (state and master weights) and SavedActivations, in whichever tier has
	// room. Its WorkingActivations stay where it computes.
	Weights            int64 `json:"weights"`
	Gradients          int64 `json:"gradients"`
	Optimizer          int64 `json:"optimizer"`
	SavedActivations   int64 `json:"saved_activations"`
	WorkingActivations int64 `json:"working_activations"`
	// OnDevice, OnHost and OnDisk estimate how much of the first four lies in each tier.
	OnDevice int64 `json:"on_device"`
	OnHost   int64 `json:"on_host"`
	OnDisk   int64 `json:"on_disk"`
	// Recomputes says that backward computes activations again to save memory.
	Recomputes bool `json:"recomputes"`
	// Network estimates what a rank receives from the others in a step, and what it sends.
	Network int64 `json:"network"`
}

// Fits reports whether the job runs in its budgets.
func (p Plan) Fits() bool {
	return p.Budget >= p.Least && (p.DeviceBudget == 0 || p.DeviceBudget >= p.DeviceLeast)
}

// For plans a job. A budget that is too small is not an error: see [Plan.Fits]. For a job that must swap, it may time
// OffloadDir for a moment, as a run does to choose between swapping activations and computing them again.
func For(ctx context.Context, job Job) (Plan, error) {
	scratch := system.Nearest(cmp.Or(job.OffloadDir, os.TempDir()))
	model, err := job.open(ctx)
	if err != nil {
		return Plan{}, err
	}
	data, err := job.survey(ctx, model, scratch)
	if err != nil {
		return Plan{}, err
	}
	sized, err := job.sized(model, data.passes)
	if err != nil {
		return Plan{}, err
	}
	budget, err := job.budget()
	if err != nil {
		return Plan{}, err
	}
	sized.SwapDir = cmp.Or(job.OffloadDir, ".")
	s, err := sizing.Fit(ctx, sized, budget)
	if err != nil {
		return Plan{}, err
	}
	if job.DeviceMemory == LeastDeviceMemory {
		job.DeviceMemory = s.Budget.Device
	}
	placed := sized.Placement(s)
	p := Plan{
		GPUs: sized.GPUs, DeviceBudget: job.DeviceMemory, DeviceLeast: s.Least.Device, Device: s.DevicePeak,
		OnDevice: placed.Device, OnHost: placed.Host, OnDisk: placed.Disk,
		Budget: budget.Host, Least: s.Least.Host, Host: s.Peak, Runtime: s.Runtime + s.Saving, Disk: s.Disk,
		Weights: s.Engine.Weights, Gradients: s.Engine.Gradients, Optimizer: s.Engine.Masters + s.Engine.State,
		SavedActivations: s.Activations.Saved, WorkingActivations: s.Activations.Working, Recomputes: s.Recompute > 0,
		Network: sized.NetworkTraffic(s), Checkpoint: sized.CheckpointBytes(),
	}
	p.CheckpointDisk = 2 * p.Checkpoint
	p.DiskRead, p.DiskWritten = sized.DiskTraffic(s)
	for _, spec := range sized.Specs {
		if p.Parameters += sizing.Elements(spec); !spec.Frozen {
			p.Trained += sizing.Elements(spec)
		}
	}
	if err := p.findRoom(job, model, sized.Specs, data.bytes); err != nil {
		return Plan{}, err
	}
	if p.Samples, p.Steps = data.samples, data.steps; job.Probe && job.GPUs == 0 && job.Processes == 1 {
		p.StepSeconds, err = sized.StepSeconds(ctx, s, lmsizing.Learning(model, data.passes, data.typical), data.batches)
		p.RunSeconds = p.StepSeconds * data.fullSteps
	}
	return p, err
}

func (j Job) budget() (budget sizing.Budget, err error) {
	if j.GPUs > 0 {
		budget.Device = cmp.Or(j.DeviceMemory, math.MaxInt64)
	}
	budget.Host, err = sizing.OrAvailable(j.Memory)
	return budget, err
}

// open fills in the job's defaults, and opens its model.
func (j *Job) open(ctx context.Context) (*language.Model, error) {
	if err := j.settle(); err != nil {
		return nil, fmt.Errorf("invalid job: %w", err)
	}
	options := lm.Options{Freeze: j.Freeze, Dropout: float32(j.Dropout), NF4: j.NF4}
	if j.LoRARank > 0 {
		options.LoRA = &lm.LoRA{Rank: j.LoRARank, Targets: j.LoRATargets}
	}
	request := language.Request{Name: j.Model, Want: hub.ConfigOnly, Options: options, OnGPU: j.GPUs > 0}
	if j.Data != "" {
		request.Want = hub.AllButWeights
	}
	return language.Open(ctx, request)
}

func (j Job) sized(model *language.Model, passes lmsizing.Passes) (job sizing.Job, err error) {
	job = sizing.Job{
		Config: zero.Config{Rule: j.Rule, Stage: j.Stage, Precision: j.Precision},
		Ranks:  j.Ranks, Local: j.Ranks / j.Processes, Passes: j.Accumulate * passes.PerBatch, Library: j.library(),
	}
	if job.GPUs = min(j.GPUs, job.Local); job.GPUs > 0 {
		job.NCCL = job.Ranks > 1 && job.GPUs == job.Local
		job.Library += sizing.GPULibraryBytes(0, job.GPUs, job.NCCL)
	}
	if j.NF4 && model.LoRA == nil {
		return job, errors.New("a quantised model is frozen, so it needs an adapter to train")
	}
	specs := model.Specs(0)
	_ = model.Load(specs) // only for the type of the files. If they are not at hand, the config's word stands.
	defer model.Close()
	job.Workload, err = lmsizing.Training(model, specs, passes, lmsizing.Passes{})
	return job, err
}

// library allows a process what a run allows for Open MPI or MPICH, with up to 8 processes on a machine.
func (j Job) library() int64 {
	if j.Processes == 1 {
		return 0
	}
	return 32<<20 + int64(min(j.Processes, 8))*(4<<20)
}

// settle fills in the defaults, and checks what nothing else will.
func (j *Job) settle() error {
	j.Batch, j.Accumulate, j.Ranks, j.Processes = cmp.Or(j.Batch, 8), cmp.Or(j.Accumulate, 1), cmp.Or(j.Ranks, 1), cmp.Or(j.Processes, 1)
	j.Stage, j.Precision = cmp.Or(j.Stage, zero.Stage3), cmp.Or(j.Precision, device.Float32)
	j.Out, _ = filepath.Abs(j.Out) // If there is no working directory, its disk cannot be found either.
	j.OffloadDir = cmp.Or(j.OffloadDir, j.Out)
	if j.Rule == nil {
		j.Rule = optim.NewAdamW(0)
	}
	const most = 1 << 20
	var faults fault.Fields
	faults.That(j.Model != "", "Model", `""`, "set")
	faults.That(j.Batch > 0 && j.Batch <= most, "Batch", j.Batch, "from 1 to 2^20")
	faults.That(j.Seq == 0 || j.Seq > 1, "Seq", j.Seq, "2 or more")
	faults.That(j.Accumulate > 0 && j.Accumulate <= most, "Accumulate", j.Accumulate, "from 1 to 2^20")
	faults.That(j.Ranks > 0 && j.Ranks <= most, "Ranks", j.Ranks, "from 1 to 2^20")
	faults.That(j.Processes > 0 && j.Ranks%j.Processes == 0, "Processes", j.Processes, "a divisor of Ranks")
	faults.That(j.LoRARank >= 0, "LoRARank", j.LoRARank, "0 or more")
	faults.That(len(j.LoRATargets) == 0 || j.LoRARank != 0, "LoRARank", 0, "set for LoRATargets to apply")
	faults.That(j.Epochs >= 0 && j.Epochs <= most, "Epochs", j.Epochs, "from 0 to 2^20")
	faults.That(j.Steps >= 0, "Steps", j.Steps, "0 or more")
	faults.That(j.Memory >= 0, "Memory", j.Memory, "0 or more")
	faults.That(j.GPUs >= 0, "GPUs", j.GPUs, "0 or more")
	faults.That(j.DeviceMemory >= LeastDeviceMemory, "DeviceMemory", j.DeviceMemory, "LeastDeviceMemory, or 0 or more")
	faults.That(j.DeviceMemory == 0 || j.GPUs != 0, "GPUs", 0, "set for DeviceMemory to apply")
	return faults.Err()
}
