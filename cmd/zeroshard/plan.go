package main

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"math"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/plan"
	"github.com/zeroshard/zeroshard/zero"
)

type planCommand struct {
	Model path `placeholder:"NAME|DIR|FILE" required:"" help:"A config.json, a folder with one, or a name on the Hugging Face hub."`
	Data  path `placeholder:"FILE|DIR" help:"Data as finetune takes it. Without it, every sample is taken to have --seq tokens, and the run has no length."`
	Out   path `placeholder:"DIR" help:"Where the run's results would go. Default: the working directory."`
	JSON  bool `help:"Print the plan as JSON, in bytes and seconds."`

	Text textFlags `embed:""`

	Epochs     *int `group:"Steps" placeholder:"N" help:"Times through --data. Default: as in finetune."`
	Steps      *int `group:"Steps" placeholder:"N" help:"Stop after N steps."`
	Batch      int  `group:"Steps" placeholder:"N" default:"8" help:"Samples for each rank in each batch."`
	Accumulate int  `group:"Steps" placeholder:"N" default:"1" help:"Batches in each step."`

	Tuning tuningFlags `embed:""`

	Optimizer string  `group:"Optimizer" placeholder:"NAME" default:"adamw" enum:"adamw,adamw8bit,adam,sgd" help:"adamw, adamw8bit (with its moments in a quarter of the memory), adam or sgd."`
	Momentum  float64 `group:"Optimizer" placeholder:"X" default:"0.9" help:"SGD's momentum, or Adam's beta1."`
	Precision string  `group:"Optimizer" placeholder:"TYPE" default:"float32" enum:"float32,bfloat16,float16" help:"What the model computes in: float32, bfloat16 or float16."`

	Ranks      int  `group:"Engine" placeholder:"N" default:"1" help:"Data-parallel ranks."`
	Processes  int  `group:"Engine" placeholder:"N" default:"1" help:"Processes that the ranks are spread over. Under mpirun or srun, each rank has its own."`
	Stage      int  `group:"Engine" placeholder:"N" default:"3" help:"What is sharded: 1, optimizer state; 2, gradients too; 3, weights too."`
	Memory     size `group:"Engine" placeholder:"SIZE" help:"Cap on each process's resident size, such as 512MiB. Default: nine tenths of the memory that is available."`
	OffloadDir path `group:"Engine" placeholder:"DIR" help:"Where what exceeds --memory would go. Default: --out."`

	On   deviceFlags `embed:"" set:"gpu_default=no cap"`
	GPUs *int        `group:"Engine" name:"gpus" placeholder:"N" help:"GPUs that each process sees. Default: one for each of its ranks."`
}

func (c *planCommand) Validate() error {
	var f faults
	f.count("--batch", c.Batch, maxCount)
	c.Text.check(&f)
	f.count("--epochs", valueOr(c.Epochs, 1), maxCount)
	f.count("--steps", valueOr(c.Steps, 1), math.MaxInt32)
	for flag, given := range map[string]bool{
		"--epochs": c.Epochs != nil, "--steps": c.Steps != nil, "--text-field": c.Text.TextField != "", "--prompt-field": c.Text.PromptField != "",
	} {
		f.That(!given || c.Data != "", "--data", "absent", "given for "+flag+" to apply")
	}
	f.count("--accumulate", c.Accumulate, maxCount)
	c.Tuning.check(&f)
	f.momentum(c.Momentum)
	f.count("--ranks", c.Ranks, maxCount)
	f.That(c.Processes > 0 && c.Ranks%c.Processes == 0, "--processes", c.Processes, "a divisor of --ranks")
	f.count("--stage", c.Stage, 3)
	c.On.check(&f)
	f.count("--gpus", valueOr(c.GPUs, 1), maxCount)
	f.That(c.GPUs == nil || c.On.Device == "cuda", "--device", c.On.Device, "cuda for --gpus to apply")
	return f.Err()
}

func (c *planCommand) Run(ctx context.Context, stdout io.Writer) error {
	gpus := 0
	if c.On.Device == "cuda" {
		gpus = valueOr(c.GPUs, c.Ranks/c.Processes)
	}
	p, err := plan.For(ctx, plan.Job{
		Model: string(c.Model), Batch: c.Batch, Seq: valueOr(c.Text.Seq, 0), Accumulate: c.Accumulate,
		Data: string(c.Data), TextField: c.Text.TextField, PromptField: c.Text.PromptField, CompletionField: c.Text.CompletionField,
		Epochs: valueOr(c.Epochs, 0), Steps: valueOr(c.Steps, 0), Out: string(c.Out), OffloadDir: string(c.OffloadDir), Probe: true,
		Ranks: c.Ranks, Processes: c.Processes, Stage: zero.Stage(c.Stage), Memory: int64(c.Memory),
		GPUs: gpus, DeviceMemory: int64(c.On.DeviceMemory),
		Precision: train.Precisions[c.Precision], Rule: train.Settings{Optimizer: c.Optimizer, Momentum: c.Momentum}.Rule(),
		LoRARank: valueOr(c.Tuning.LoRARank, 0), LoRATargets: c.Tuning.LoRATargets, Freeze: c.Tuning.Freeze, Dropout: c.Tuning.Dropout,
		NF4: c.Tuning.Quantize != nil,
	})
	if err := cmp.Or(ctx.Err(), err); err != nil {
		return err
	}
	if c.JSON {
		encoder := json.NewEncoder(stdout)
		encoder.SetIndent("", "  ")
		return encoder.Encode(p)
	}
	c.print(stdout, p)
	return nil
}

func (c *planCommand) print(w io.Writer, p plan.Plan) {
	row := func(name string, bytes int64, note string) {
		fmt.Fprintf(w, "  %-21s%10s%s\n", name, train.Bytes(bytes), note)
	}
	fmt.Fprintf(w, "%s has %s parameters, of which %s are trained.\n", c.Model, humanize.Comma(p.Parameters), humanize.Comma(p.Trained))
	if !p.Fits() {
		fmt.Fprintf(w, "It does not fit in %v. This is the plan for the least budget.\n", sizing.Budget{Host: p.Budget, Device: p.DeviceBudget})
	}

	fmt.Fprintf(w, "\nEach rank (%d, at stage %d)\n", c.Ranks, c.Stage)
	row("weights", p.Weights, "")
	row("gradients", p.Gradients, "")
	row("optimizer", p.Optimizer, "")
	row("activations", p.WorkingActivations+p.SavedActivations, map[bool]string{true: "  with recomputation"}[p.Recomputes])
	row("network, a step", p.Network, "  each way, about")

	if p.GPUs > 0 {
		fmt.Fprintln(w, "\nWhere a rank keeps those, about")
		row("on its GPU", p.OnDevice+p.WorkingActivations, "")
		row("pinned on the host", p.OnHost, "")
		row("on disk", p.OnDisk, "")

		fmt.Fprintf(w, "\nEach GPU (%d)\n", c.Processes*p.GPUs)
		row("peak memory", p.Device, map[bool]string{true: "  of " + train.Bytes(max(p.DeviceBudget, p.DeviceLeast))}[p.DeviceBudget > 0])
		row("least budget", sizing.RoundUp(p.DeviceLeast), fmt.Sprintf("  --device-memory %dMiB", wholeMebibytes(p.DeviceLeast)))
	}

	fmt.Fprintf(w, "\nEach process (%d)\n", c.Processes)
	row("peak memory", p.Host, "  of "+train.Bytes(max(p.Budget, p.Least)))
	row("disk space", p.Disk, "")
	row("disk reads, a step", p.DiskRead, "  about")
	row("disk writes, a step", p.DiskWritten, "  about")
	row("least budget", sizing.RoundUp(p.Least), fmt.Sprintf("  --memory %dMiB", wholeMebibytes(p.Least)))

	fmt.Fprintln(w, "\nThe whole job, if it saves")
	row("a checkpoint", p.Checkpoint, "")
	row("disk space to save", p.CheckpointDisk, "  for the old and the new")
	row("results", p.Results, "  about")
	row("download", p.Download, "  about")

	fmt.Fprintln(w, "\nDisk space in all")
	for _, v := range p.Volumes {
		verdict := map[bool]string{true: ": NOT ENOUGH"}[v.Needs > v.Free]
		row("needed", v.Needs, fmt.Sprintf("  of %s free for %s%s", train.Bytes(v.Free), english.WordSeries(v.Folders, "and"), verdict))
	}
	if p.StepSeconds > 0 {
		fmt.Fprintf(w, "\nTime on this machine, about\n  %-21s%10s\n", "a step", roughly(p.StepSeconds))
	}
	if p.RunSeconds > 0 {
		fmt.Fprintf(w, "  %-21s%10s  for %s on %s\n", "the run", roughly(p.RunSeconds), english.Plural(p.Steps, "step", ""), english.Plural(p.Samples, "sample", ""))
	}
}

// roughly words a time in the unit that suits it.
func roughly(seconds float64) string {
	for _, unit := range []struct {
		name    string
		seconds float64
	}{{"days", 86400}, {"hours", 3600}, {"min", 60}} {
		if seconds >= 2*unit.seconds {
			return fmt.Sprintf("%.1f %s", seconds/unit.seconds, unit.name)
		}
	}
	return fmt.Sprintf("%.3g s", seconds)
}

func wholeMebibytes(bytes int64) int64 { return (bytes + 1<<20 - 1) >> 20 }
