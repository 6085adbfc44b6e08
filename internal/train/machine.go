package train

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/sizing"
	"github.com/zeroshard/zeroshard/internal/trace"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Machine is the memory and the disk that a job's ranks share, under the budget of the whole process.
type Machine struct {
	Sizes sizing.Sizes
	Pool  *offload.Pool

	job     sizing.Job
	trace   *timeline
	confine func(heap int64, threads int)
}

// Resources are the flags of the same names that say what a job may use.
type Resources struct {
	Memory     int64  `json:"memory"` // 0 for what is available
	OffloadDir string `json:"offload_dir"`
	Trace      string `json:"-"` // empty for none

	// Confine, unless it is nil, holds the Go runtime to so many bytes and threads. That is for a program's main to allow.
	Confine func(heap int64, threads int) `json:"-"`
}

// Budget returns Memory, or its default.
func (r Resources) Budget() (int64, error) {
	budget, err := sizing.OrAvailable(r.Memory)
	if err != nil {
		return 0, fmt.Errorf("%w with --memory", err)
	}
	return budget, nil
}

// A Worker is what one rank computes with.
type Worker struct {
	Group  comm.Group
	Engine *zero.Engine
	Tape   ops.Options // for each of its tapes, one at a time
	Thrift int         // see sizing.Workload
}

// NewMachine sizes a job whose ranks all run in this process. It tells warn of what the user should know and may
// accept. The caller must Close it.
func NewMachine(ctx context.Context, job sizing.Job, r Resources, warn func(string)) (*Machine, error) {
	budget, err := r.Budget()
	if err != nil {
		return nil, err
	}
	m := &Machine{job: job, confine: r.Confine}
	m.Sizes, err = sizing.Fit(ctx, job, budget)
	if small, ok := errors.AsType[*sizing.TooSmall](err); ok {
		return nil, budgetError{small, r.Memory > 0}
	}
	if err != nil {
		return nil, err
	}
	if err := checkOffloadDir(r.OffloadDir, m.Sizes, warn); err != nil {
		return nil, err
	}
	if m.trace, err = newTimeline(r.Trace); err != nil {
		return nil, err
	}
	m.Pool, err = offload.NewPool(offload.Budget{Host: m.Sizes.Pool, Dir: r.OffloadDir, Observe: m.trace.observer()})
	if err != nil {
		return nil, errors.Join(fmt.Errorf("%w; choose a writable --offload-dir", err), m.trace.close())
	}
	return m, nil
}

// Run makes an engine on each rank, calls body on each, and closes the engines.
func (m *Machine) Run(ctx context.Context, body func(context.Context, Worker) error) error {
	m.confineTo(m.Sizes.Runtime)
	debug.FreeOSMemory() // What reading the inputs took is the pool's from here on.
	config := m.job.Config
	config.Memory, config.ChunkBytes = m.Pool, m.Sizes.ChunkBytes
	return explain(comm.Run(ctx, m.job.Ranks, func(ctx context.Context, group comm.Group) error {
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
	}))
}

// Close gives the memory and the disk back, and completes the trace.
func (m *Machine) Close() error {
	defer m.confineTo(m.Sizes.Budget)
	return errors.Join(m.Pool.Close(), m.trace.close())
}

// confineTo keeps all but the pool within so many bytes.
func (m *Machine) confineTo(bytes int64) {
	if m.confine != nil {
		m.confine(bytes-sizing.Program, m.Sizes.Threads)
	}
}
