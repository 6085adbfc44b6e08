// Package sizing shares a process's memory budgets out among the Go runtime, activations and engines, and says what
// will then lie where. A run and its plan both come from here, so only what they time can make them disagree.
package sizing

import (
	"cmp"
	"context"
	"runtime"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A Workload is a model, and the largest pass that a rank makes through it.
type Workload struct {
	Specs []zero.Spec
	// Lease is the number of elements in the largest weight that is leased at once.
	Lease int
	// Tied names a weight that is both the embedding and the head, if there is one.
	Tied string
	// OmitsSources says that checkpoints leave out the weights that have a Source.
	OmitsSources bool
	// Perturbs says that the engine's weights are perturbed or averaged for a while, and so need backups.
	Perturbs bool
	// Heap is what the caller keeps on the Go heap while the engines exist. Before then, it may have Prelude.
	Heap, Prelude int64
	// Afterwards is the least budget of what the process goes on to do once the engines are gone.
	Afterwards Budget
	// Slack is more working memory, for passes that are smaller than the dry run's and yet pack worse.
	Slack int64
	// RecomputeLevels is the number of recompute levels, at least 1. Each recomputes more than the one before, and keeps
	// less. DryRun makes the pass at one of them, on a device where every value reads as zero.
	RecomputeLevels int
	DryRun          Passes
}

// Passes is a function that makes some, at a recompute level.
type Passes func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error

// A Job is a workload and how it is run.
type Job struct {
	Workload
	Config zero.Config // but for Memory and ChunkBytes
	Ranks  int
	Local  int  // ranks in one process
	GPUs   int  // that those take in turn, at most one each; 0 on the CPU
	NCCL   bool // the ranks exchange through it
	Passes int  // in a step

	Library int64   // resident in each process for MPI and NVIDIA's libraries, which the Go runtime does not count
	SwapDir string  // where the swap file would be; with none, a job that spills recomputes all that it can
	Choice  *Choice // nil for whatever suits the budget
}

// Sizes are one process's, in bytes, but for those that say they are a rank's.
type Sizes struct {
	Budget, Least Budget
	Peak          int64  // resident
	DevicePeak    int64  // allocated on a GPU
	Runtime       int64  // the part of Peak that is the program, the Go heap and the libraries
	Saving        int64  // the part that a checkpoint passes through, which is in neither that heap nor the pool
	Threads       int    // that the process may run at once, each with scratch memory on the Go heap
	Pinned        int64  // the part that holds what the GPUs spill; 0 if all fits there
	Pool          Budget // the caps on the pools: on all of them together on the host, and on each one's GPU
	Disk          int64  // set aside for what the pool spills; 0 if all fits

	Choice
	// A rank's.
	Activations nn.ActivationSize
	Engine      zero.Footprint
	Lease       int64

	repeatsProducts bool // backward computes some of the forward pass's again
}

// A Choice is the part of the sizes that all of a job's ranks must have in common.
type Choice struct {
	ChunkBytes int64 // 0 for the engine's own, which are the largest
	Recompute  int   // the level
}

// Fit sizes a job for a budget. It takes the lowest recompute level with which everything fits where it computes, and
// failing that the quickest that leaves room for hiding the slower tiers. A budget that is too small is raised to
// the least.
func Fit(ctx context.Context, job Job, budget Budget) (Sizes, error) {
	costs, err := job.dryRun(ctx)
	if err != nil {
		return Sizes{}, err
	}
	chunkings, err := job.chunkings()
	if err != nil {
		return Sizes{}, err
	}
	highest, finest := job.RecomputeLevels-1, chunkings[len(chunkings)-1]
	threads := min(runtime.GOMAXPROCS(0), 2)
	outside := job.runtime(finest, threads) + job.saving()
	lease := job.leaseBytes()
	sized := func(c chunking, level int) Sizes {
		return Sizes{
			Choice: Choice{c.bytes, level}, Engine: c.Footprint, Lease: lease, Activations: costs[level].ActivationSize,
			repeatsProducts: costs[level].multiplyAdds > costs[0].multiplyAdds,
		}
	}
	least := job.least(sized(finest, highest), outside)
	if budget.Device == Minimum {
		if costs[highest], err = job.costAt(ctx, highest, false); err != nil {
			return Sizes{}, err
		}
		leanest := sized(finest, highest)
		budget.Device, job.Choice = job.least(leanest, outside).Device+job.sharers()*job.returning(leanest), &leanest.Choice
	}
	budget = budget.atLeast(least)

	// More threads may have a quarter of what is to spare.
	threads = int(min(int64(runtime.GOMAXPROCS(0)), int64(threads)+(budget.Host-least.Host)/4/perThread))
	outside = job.runtime(finest, threads) + job.saving()

	pool := Budget{budget.Host - outside, budget.Device - job.deviceOverhead()}
	s := job.choose(chunkings, costs, job.room(pool), sized)
	s.Budget, s.Least, s.Threads, s.Pool = budget, least, threads, pool
	s.Runtime, s.Saving = job.runtime(finest, threads), job.saving()
	if job.Placement(s).Disk > 0 {
		s.Disk = int64(job.Local) * (s.stored() - s.Engine.Sourced)
	}
	peak := job.poolPeak(s)
	s.Peak, s.DevicePeak = min(budget.Host, outside+max(peak.Host, job.Prelude)), job.deviceOverhead()+peak.Device
	if job.GPUs > 0 {
		s.Pinned = peak.Host
	}
	return s, nil
}

// leaseBytes returns the size of the largest weight that is leased at once. Gradients are float32, and loans of them as large.
func (j Job) leaseBytes() (largest int64) {
	for _, spec := range j.Specs {
		dtype := device.Float32
		if spec.Frozen {
			dtype = spec.KeptAs(j.Config.Precision)
		}
		largest = max(largest, offload.PageSize(dtype.Bytes(min(int(Elements(spec)), j.Lease))))
	}
	return largest
}

// choose picks the sizes for a rank with so much room in the pool, unless the job has its Choice.
func (j Job) choose(chunkings []chunking, costs []cost, room Budget, sized func(chunking, int) Sizes) Sizes {
	for _, c := range chunkings {
		if j.Choice != nil && j.Choice.ChunkBytes == c.bytes {
			return sized(c, j.Choice.Recompute)
		}
	}
	// What an engine pins is a few chunks. As much again must be on its way in, and as much on its way out.
	for _, c := range chunkings {
		for level := range j.RecomputeLevels {
			if s := sized(c, level); room.Covers(j.need(s, s.stored())) {
				return s
			}
		}
		if s := sized(c, j.RecomputeLevels-1); room.Covers(j.need(s, 2*s.Engine.Least)) {
			return sized(c, j.swappingLevel(costs, s, room))
		}
	}
	return sized(chunkings[len(chunkings)-1], j.RecomputeLevels-1)
}

// Leanest returns a choice that has room wherever any of some had.
func Leanest(choices []Choice) (leanest Choice) {
	for _, c := range choices {
		if leanest.ChunkBytes == 0 || c.ChunkBytes > 0 && c.ChunkBytes < leanest.ChunkBytes {
			leanest.ChunkBytes = c.ChunkBytes
		}
		leanest.Recompute = max(leanest.Recompute, c.Recompute)
	}
	return leanest
}

// A chunking is one choice of zero.Config.ChunkBytes, and what comes of it on a rank.
type chunking struct {
	bytes, count int64
	zero.Footprint
}

// chunkings returns the choices, from the engine's own down to chunks so small or so many that a step would be mostly
// bookkeeping, or a lease mostly gathering.
func (j Job) chunkings() ([]chunking, error) {
	const fewestBytes, mostChunks, mostInLease = 16 << 10, 512, 6
	total := 4 * Elements(j.Specs...)
	var all []chunking
	for config := j.Config; ; {
		footprint, err := zero.Measure(j.Specs, config, j.Ranks)
		if err != nil {
			return nil, err
		}
		if !j.Perturbs {
			footprint.Backups = 0
		}
		all = append(all, chunking{config.ChunkBytes, total/max(footprint.Chunk, 1) + 1, footprint})
		if config.ChunkBytes == 0 {
			config.ChunkBytes = footprint.Chunk
		}
		if config.ChunkBytes = config.ChunkBytes * 2 / 3; config.ChunkBytes < max(fewestBytes, total/mostChunks, 4*int64(j.Lease)/mostInLease) {
			return all, nil
		}
	}
}

// ChunkBytes returns the size of chunk for an engine that has a pool of so many bytes to itself: the largest that leaves
// two thirds of it for reading ahead, or else the one with the least budget.
func ChunkBytes(specs []zero.Spec, config zero.Config, ranks int, pool int64) (int64, error) {
	all, err := Job{Workload: Workload{Specs: specs}, Config: config, Ranks: ranks}.chunkings()
	if err != nil {
		return 0, err
	}
	if i := slices.IndexFunc(all, func(c chunking) bool { return 3*c.Least <= pool }); i >= 0 {
		return all[i].bytes, nil
	}
	return slices.MinFunc(all, func(a, b chunking) int { return cmp.Compare(a.Least, b.Least) }).bytes, nil
}

// Elements counts those of some parameters.
func Elements(specs ...zero.Spec) (n int64) {
	for _, spec := range specs {
		n += int64(safetensors.Elements(spec.Shape))
	}
	return n
}
