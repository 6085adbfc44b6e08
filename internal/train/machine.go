package train

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/nccl"
	"github.com/zeroshard/zeroshard/internal/host/swap"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Machine is the devices, the memory and the disk that this process's ranks share, under its budget.
type Machine struct {
	Sizes sizing.Sizes

	resources Resources
	job       sizing.Job
	note      func(string)
	pools     pools
	trace     timeline
}

// A Worker is what one rank computes with.
type Worker struct {
	Group     comm.Group
	Engine    *zero.Engine
	Pool      *offload.Pool
	Tape      ops.Options // for each of its tapes, one at a time
	Recompute int         // the level: see sizing.Workload
}

// NewMachine sizes a job that has been [Resources.Spread], whose specs need no values until Run. The machine tells note of
// what the user should know. It is collective among the processes.
func NewMachine(ctx context.Context, job sizing.Job, r Resources, note func(string)) (*Machine, error) {
	sizes, err := r.fit(ctx, job)
	return &Machine{Sizes: sizes, resources: r, job: job, note: note}, err
}

// settle takes the job's specs as the engines will have them. It sizes the job again if their sources are not as was
// foreseen, as when a config misstates the type of a model's files. It is collective among the processes.
func (m *Machine) settle(ctx context.Context, specs []zero.Spec) (err error) {
	foreseen := slices.EqualFunc(m.job.Specs, specs, func(a, b zero.Spec) bool { return a.Source.DType == b.Source.DType })
	if m.job.Specs = specs; !foreseen {
		m.Sizes, err = m.resources.fit(ctx, m.job)
	}
	return err
}

// Run makes an engine on each of this process's ranks, calls body on each, and closes the engines. It is collective among
// the processes, and for one use. The caller must then Close the machine, even after an error.
func (m *Machine) Run(ctx context.Context, body func(context.Context, Worker) error) error {
	if err := m.open(ctx); err != nil {
		return err
	}
	m.confineTo(m.Sizes.Runtime)
	debug.FreeOSMemory() // What reading the inputs took is the pool's from here on.
	rank := func(ctx context.Context, group comm.Group) error { return explain(m.work(ctx, group, body)) }
	return m.resources.Processes.Run(ctx, m.job.Ranks, func(ctx context.Context, group comm.Group) error {
		ctx = trace.With(ctx, m.trace.rank(group.Rank()))
		if m.job.NCCL {
			return nccl.Run(ctx, group, m.pools.of(group.Rank()).Device(), rank)
		}
		return rank(ctx, group)
	})
}

func (m *Machine) open(ctx context.Context) error {
	r, job := m.resources, m.job
	if err := r.checkOffloadDir(ctx, m.Sizes, m.note); err != nil {
		return err
	}
	// A rank reads its shards from its own machine's files, so two versions of them would otherwise be mixed unnoticed.
	// This is a barrier too: no process takes its space on a disk before all have seen what was free.
	err := r.Agree(ctx, "--model", func() ([]string, error) {
		sum, err := checksum(nil, job.Specs)
		return []string{fmt.Sprintf("%d tensors whose first weights have the checksum %08x", len(job.Specs), sum)}, err
	})
	if err != nil {
		return err
	}
	if err := m.trace.open(tracePath(r.Trace, r.Processes.Rank())); err != nil {
		return err
	}
	n := max(job.GPUs, 1)
	for i := range n {
		host := m.Sizes.Pool.Host / int64(job.Local) * int64(ceilDiv(job.Local-i, n)) // by the ranks that the pool has
		budget := offload.Budget{Device: m.Sizes.Pool.Device, Host: host, Dir: r.OffloadDir, Observe: m.trace.observer()}
		if job.GPUs > 0 {
			budget.On = r.gpus.open[i].Device()
		}
		pool, err := offload.NewPool(budget)
		if err != nil {
			return fmt.Errorf("%w; choose a writable --offload-dir", err)
		}
		m.pools = append(m.pools, pool)
	}
	if job.GPUs > 0 {
		m.note(r.gpus.describe(job, m.Sizes))
	}
	return nil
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
	if err := body(ctx, Worker{group, engine, config.Memory, activations.Options(), m.Sizes.Recompute}); err != nil {
		return err
	}
	return engine.Close(ctx)
}

// explain gives an engine's error its remedy in terms of flags, if it has one.
func explain(err error) error {
	if errors.Is(err, zero.ErrDiverged) {
		return fmt.Errorf("%w; lower --lr or --loss-scale", err)
	}
	if _, ok := errors.AsType[*swap.Error](err); ok {
		return fmt.Errorf("%w; choose an --offload-dir on a sound disk with room, or raise --memory", err)
	}
	return err
}

// Close gives the memory and the disk back, and completes the trace.
func (m *Machine) Close() error {
	defer m.confineTo(m.Sizes.Budget.Host)
	return errors.Join(m.pools.close(), m.trace.close())
}

// confineTo keeps all but the pool within so many bytes.
func (m *Machine) confineTo(bytes int64) {
	if m.resources.Confine != nil {
		m.resources.Confine(bytes-sizing.Program-m.job.Library, m.Sizes.Threads)
	}
}

// pools are a process's: one for each GPU that it uses, or one on the CPU. Its ranks take them in turn.
type pools []*offload.Pool

func (p pools) of(rank int) *offload.Pool { return p[rank%len(p)] }

// stats adds up the host's and the disk's. The device's are those of the GPU that has been fullest.
func (p pools) stats() (all offload.Stats) {
	add := func(a, b offload.TierStats) offload.TierStats {
		return offload.TierStats{Held: a.Held + b.Held, Peak: a.Peak + b.Peak, In: a.In + b.In, Out: a.Out + b.Out}
	}
	for _, pool := range p {
		s := pool.Stats()
		if all.Host, all.Disk = add(all.Host, s.Host), add(all.Disk, s.Disk); s.Device.Peak > all.Device.Peak {
			all.Device = s.Device
		}
	}
	return all
}

func (p pools) close() (err error) {
	for _, pool := range p {
		err = errors.Join(err, pool.Close())
	}
	return err
}
