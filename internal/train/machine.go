package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/nccl"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/ranks/launch"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Machine is the devices, the memory and the disk that this process's ranks share, under its budget.
type Machine struct {
	Sizes sizing.Sizes

	job     sizing.Job
	crew    launch.Crew
	gpus    gpus
	pools   pools
	trace   *timeline
	confine func(heap int64, threads int)
}

// Resources are the flags of the same names that say what a job may use.
type Resources struct {
	Device       string `json:"device"`
	DeviceMemory int64  `json:"device_memory"` // 0 for most of what is free, or sizing.Minimum
	Memory       int64  `json:"memory"`        // 0 for what is available
	OffloadDir   string `json:"offload_dir"`
	Trace        string `json:"-"` // empty for none

	Crew launch.Crew `json:"-"` // the processes, each of which has resources of its own
	// Confine, unless it is nil, holds the Go runtime to so many bytes and threads. That is for a program's main to allow.
	Confine func(heap int64, threads int) `json:"-"`

	gpus gpus // see Open
}

// Budget returns Memory and DeviceMemory, or their defaults.
func (r Resources) Budget() (budget sizing.Budget, err error) {
	if len(r.gpus.open) > 0 {
		budget.Device = cmp.Or(r.DeviceMemory, sizing.MostOfGPU(r.gpus.free))
	}
	if r.Memory == 0 && r.Crew.Launched() {
		budget.Host = sizing.MostOf(r.Crew.Share.Memory)
	} else if budget.Host, err = sizing.OrAvailable(r.Memory); err != nil {
		return budget, fmt.Errorf("%w with --memory", err)
	}
	return budget, nil
}

// Idle returns what the process takes before it has any work.
func (r Resources) Idle() int64 { return sizing.Idle + r.library() }

func (r Resources) library() int64 { return r.Crew.Share.Library + r.gpus.library() }

// Spread completes a job that would like so many ranks, with those that it has and where they run.
func (r Resources) Spread(job sizing.Job, ranks int) sizing.Job {
	job.Ranks, job.Local = r.Crew.Ranks(ranks)
	job.GPUs, job.Library = min(job.Local, len(r.gpus.open)), r.library()
	return job
}

// A Worker is what one rank computes with.
type Worker struct {
	Group  comm.Group
	Engine *zero.Engine
	Pool   *offload.Pool
	Tape   ops.Options // for each of its tapes, one at a time
	Thrift int         // see sizing.Workload
}

// NewMachine sizes a job that has been [Resources.Spread]. It tells note of what the user should know.
// It is collective among the processes. The caller must Close it.
func NewMachine(ctx context.Context, job sizing.Job, r Resources, note func(string)) (_ *Machine, err error) {
	m := &Machine{job: job, crew: r.Crew, gpus: r.gpus, confine: r.Confine}
	if m.Sizes, err = r.fit(ctx, job); err != nil {
		return nil, err
	}
	if err := r.checkOffloadDir(ctx, m.Sizes, note); err != nil {
		return nil, err
	}
	// This is a barrier too: no process takes its space on a disk before all have seen what was free.
	if err := r.agreeOnWeights(ctx, job.Specs); err != nil {
		return nil, err
	}
	if m.trace, err = newTimeline(tracePath(r.Trace, r.Crew.Rank())); err != nil {
		return nil, err
	}
	if m.pools, err = r.newPools(job, m.Sizes, m.trace.observer()); err != nil {
		return nil, errors.Join(fmt.Errorf("%w; choose a writable --offload-dir", err), m.trace.close())
	}
	if job.GPUs > 0 {
		note(r.gpus.describe(job, m.Sizes))
	}
	return m, nil
}

// Run makes an engine on each of this process's ranks, calls body on each, and closes the engines.
func (m *Machine) Run(ctx context.Context, body func(context.Context, Worker) error) error {
	m.confineTo(m.Sizes.Runtime)
	debug.FreeOSMemory() // What reading the inputs took is the pool's from here on.
	rank := func(ctx context.Context, group comm.Group) error { return explain(m.work(ctx, group, body)) }
	return m.crew.Run(ctx, m.job.Ranks, func(ctx context.Context, group comm.Group) error {
		ctx = trace.With(ctx, m.trace.rank(group.Rank()))
		if m.gpus.overNCCL(m.job) {
			return nccl.Run(ctx, group, m.pools.of(group.Rank()).Device(), rank)
		}
		return rank(ctx, group)
	})
}

func (m *Machine) work(ctx context.Context, group comm.Group, body func(context.Context, Worker) error) error {
	config := m.job.Config
	config.Memory, config.ChunkBytes = m.pools.of(group.Rank()), m.Sizes.ChunkBytes
	activations := nn.NewActivations(config.Memory, m.Sizes.Activations)
	defer activations.Close()
	engine, err := zero.New(ctx, group, m.job.Specs, config)
	if err != nil {
		return err
	}
	defer engine.Abort()
	if err := body(ctx, Worker{group, engine, config.Memory, activations.Options(), m.Sizes.Thrift}); err != nil {
		return err
	}
	return engine.Close(ctx)
}

// Close gives the memory and the disk back, and completes the trace.
func (m *Machine) Close() error {
	defer m.confineTo(m.Sizes.Budget.Host)
	return errors.Join(m.pools.close(), m.trace.close())
}

// confineTo keeps all but the pool within so many bytes.
func (m *Machine) confineTo(bytes int64) {
	if m.confine != nil {
		m.confine(bytes-sizing.Program-m.job.Library, m.Sizes.Threads)
	}
}
