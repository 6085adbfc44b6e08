package train

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/crew"
	"github.com/zeroshard/zeroshard/internal/sizing"
	"github.com/zeroshard/zeroshard/internal/trace"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Machine is the memory and the disk that this process's ranks share, under its budget.
type Machine struct {
	Sizes sizing.Sizes
	Pool  *offload.Pool

	job     sizing.Job
	crew    crew.Crew
	trace   *timeline
	confine func(heap int64, threads int)
}

// Resources are the flags of the same names that say what a job may use.
type Resources struct {
	Memory     int64  `json:"memory"` // 0 for what is available
	OffloadDir string `json:"offload_dir"`
	Trace      string `json:"-"` // empty for none

	Crew crew.Crew `json:"-"` // the processes, each of which has resources of its own
	// Confine, unless it is nil, holds the Go runtime to so many bytes and threads. That is for a program's main to allow.
	Confine func(heap int64, threads int) `json:"-"`
}

// Budget returns Memory, or its default.
func (r Resources) Budget() (int64, error) {
	if r.Memory == 0 && r.Crew.Launched() {
		return sizing.MostOf(r.Crew.Share.Memory), nil
	}
	budget, err := sizing.OrAvailable(r.Memory)
	if err != nil {
		return 0, fmt.Errorf("%w with --memory", err)
	}
	return budget, nil
}

// Idle returns what the process takes before it has any work.
func (r Resources) Idle() int64 { return sizing.Idle + r.Crew.Share.Library }

// Spread completes a job that would like so many ranks, with those that it has and where they run.
func (r Resources) Spread(job sizing.Job, ranks int) sizing.Job {
	job.Ranks, job.Local = r.Crew.Ranks(ranks)
	job.Library = r.Crew.Share.Library
	return job
}

// A Worker is what one rank computes with.
type Worker struct {
	Group  comm.Group
	Engine *zero.Engine
	Tape   ops.Options // for each of its tapes, one at a time
	Thrift int         // see sizing.Workload
}

// NewMachine sizes a job that has been [Resources.Spread]. It tells warn of what the user should know and may accept.
// It is collective among the processes. The caller must Close it.
func NewMachine(ctx context.Context, job sizing.Job, r Resources, warn func(string)) (_ *Machine, err error) {
	m := &Machine{job: job, crew: r.Crew, confine: r.Confine}
	if m.Sizes, err = r.fit(ctx, job); err != nil {
		return nil, err
	}
	if err := r.checkOffloadDir(ctx, m.Sizes, warn); err != nil {
		return nil, err
	}
	// This is a barrier too: no process takes its space on a disk before all have seen what was free.
	if err := r.agreeOnWeights(ctx, job.Specs); err != nil {
		return nil, err
	}
	if m.trace, err = newTimeline(tracePath(r.Trace, r.Crew.Rank())); err != nil {
		return nil, err
	}
	m.Pool, err = offload.NewPool(offload.Budget{Host: m.Sizes.Pool, Dir: r.OffloadDir, Observe: m.trace.observer()})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w; choose a writable --offload-dir", err), m.trace.close())
	}
	return m, nil
}

// Run makes an engine on each of this process's ranks, calls body on each, and closes the engines.
func (m *Machine) Run(ctx context.Context, body func(context.Context, Worker) error) error {
	m.confineTo(m.Sizes.Runtime)
	debug.FreeOSMemory() // What reading the inputs took is the pool's from here on.
	config := m.job.Config
	config.Memory, config.ChunkBytes = m.Pool, m.Sizes.ChunkBytes
	return m.crew.Run(ctx, m.job.Ranks, func(ctx context.Context, group comm.Group) (err error) {
		defer func() { err = explain(err) }()
		ctx = trace.With(ctx, m.trace.rank(group.Rank()))
		activations := nn.NewActivations(m.Pool, m.Sizes.Activations)
		defer activations.Close()
		engine, err := zero.New(ctx, group, m.job.Specs, config)
		if err != nil {
			return err
		}
		defer engine.Abort()
		if err := body(ctx, Worker{group, engine, activations.Options(), m.Sizes.Thrift}); err != nil {
			return err
		}
		return engine.Close(ctx)
	})
}

// Close gives the memory and the disk back, and completes the trace.
func (m *Machine) Close() error {
	defer m.confineTo(m.Sizes.Budget)
	return errors.Join(m.Pool.Close(), m.trace.close())
}

// confineTo keeps all but the pool within so many bytes.
func (m *Machine) confineTo(bytes int64) {
	if m.confine != nil {
		m.confine(bytes-sizing.Program-m.job.Library, m.Sizes.Threads)
	}
}
