package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// Resources are the flags of the same names that say what a job may use.
type Resources struct {
	Device       string `json:"device"`
	DeviceMemory int64  `json:"device_memory"` // 0 for most of what is free, or sizing.Minimum
	Memory       int64  `json:"memory"`        // 0 for what is available
	OffloadDir   string `json:"offload_dir"`
	Trace        string `json:"-"` // empty for none

	Processes launch.Processes `json:"-"` // the processes, each of which has resources of its own
	// Confine, unless it is nil, holds the Go runtime to so many bytes and threads. That is for a program's main to allow.
	Confine func(heap int64, threads int) `json:"-"`

	gpus gpus // see Open
}

// Budget returns Memory and DeviceMemory, or their defaults.
func (r Resources) Budget() (budget sizing.Budget, err error) {
	if len(r.gpus.open) > 0 {
		budget.Device = cmp.Or(r.DeviceMemory, sizing.MostOfGPU(r.gpus.free))
	}
	if r.Memory == 0 && r.Processes.Launched() {
		budget.Host = sizing.MostOf(r.Processes.Share.Memory)
	} else if budget.Host, err = sizing.OrAvailable(r.Memory); err != nil {
		return budget, fmt.Errorf("%w with --memory", err)
	}
	return budget, nil
}

func (r Resources) library() int64 { return r.Processes.Share.Library + r.gpus.library() }

// Spread completes a job that would like so many ranks, with those that it has and where they run.
func (r Resources) Spread(job sizing.Job, ranks int) sizing.Job {
	job.Ranks, job.Local = r.Processes.Ranks(ranks)
	job.GPUs, job.Library, job.SwapDir = min(job.Local, len(r.gpus.open)), r.library(), r.OffloadDir
	job.NCCL = r.gpus.apart && job.Ranks > 1 && job.Local == job.GPUs // It takes a GPU for each rank.
	return job
}

// fit sizes a job for this process's budget. Ranks must have the same chunks and make the same passes, so all take the
// choice of the process with the least room. It is collective.
func (r Resources) fit(ctx context.Context, job sizing.Job) (sizing.Sizes, error) {
	sizes, err := r.fitAlone(ctx, job)
	if err != nil {
		return sizes, err
	}
	choices, err := launch.Gather(ctx, r.Processes, "the choice of chunks", sizes.Choice)
	if err != nil {
		return sizes, err
	}
	if job.Choice = new(sizing.Leanest(choices)); *job.Choice == sizes.Choice {
		return sizes, nil
	}
	return sizing.Fit(ctx, job, sizes.Budget)
}

// A BudgetError is the refusal of a budget in which a job cannot run. It names the least that would do.
type BudgetError struct{ error }

func (r Resources) fitAlone(ctx context.Context, job sizing.Job) (sizing.Sizes, error) {
	budget, err := r.Budget()
	if err != nil {
		return sizing.Sizes{}, err
	}
	sizes, err := sizing.Fit(ctx, job, budget)
	if most := sizing.MostOfGPU(r.gpus.free); err == nil && budget.Device == sizing.Minimum && sizes.Budget.Device > most {
		sizes, err = sizing.Fit(ctx, job, sizing.Budget{Host: budget.Host, Device: most})
	}
	var refusals []string
	refuse := func(flag, otherwise string, asked, budget, least int64) {
		what := flag + " " + Bytes(budget)
		if asked == 0 {
			what = otherwise + ", " + Bytes(budget) + ","
		}
		if budget < least && asked != sizing.Minimum {
			refusals = append(refusals, fmt.Sprintf("%s is too small for this model, batch and number of ranks; the least that would do is %s %dKiB (%s)",
				what, flag, (least+1023)>>10, Bytes(sizing.RoundUp(least))))
		}
	}
	refuse("--device-memory", "the GPU's memory that is available", r.DeviceMemory, budget.Device, sizes.Least.Device)
	refuse("--memory", "the memory that is available", r.Memory, budget.Host, sizes.Least.Host)
	if err == nil && refusals != nil {
		err = BudgetError{errors.New(strings.Join(refusals, "; and "))}
	}
	return sizes, err
}

// A Dataset is one that processes and checkpoints can compare.
type Dataset interface {
	Len() int
	Fingerprint() uint64
	Close() error
}

// A Read opens data within so many bytes of memory. If it fails for lack of room, it says how much it needs.
type Read[D Dataset] func(room int64) (data D, needs int64, err error)

// ReadData reads a flag's data in the room that the budget leaves beside so many bytes that are kept. That is never under
// least, so that ordinary data is read even under a budget that is too small, and the refusal can name one that would do.
// It is collective among the processes, and checks that all have the same data. The caller must Close that.
func ReadData[D Dataset](ctx context.Context, r Resources, flag string, kept, least int64, read Read[D]) (none D, _ error) {
	budget, err := r.Budget()
	if err != nil {
		return none, err
	}
	taken := sizing.Idle + r.library() + kept
	data, needs, err := read(max(budget.Host-taken, least))
	if needs > 0 {
		err = fmt.Errorf("%w; raise --memory to %dMiB or more", err, (taken+needs)>>20+1)
	}
	if err != nil {
		return none, err
	}
	if err := r.Agree(ctx, flag, func() ([]string, error) { return []string{describe(data)}, nil }); err != nil {
		return none, errors.Join(err, data.Close())
	}
	return data, nil
}

// Agree checks that every process has the same facts about the files that a flag names. It is collective.
func (r Resources) Agree(ctx context.Context, flag string, facts func() ([]string, error)) error {
	return r.Processes.Agree(ctx, "their "+flag, "give every machine the same files", facts)
}

// Bytes writes a size for people to read.
func Bytes(n int64) string { return humanize.IBytes(uint64(n)) }
