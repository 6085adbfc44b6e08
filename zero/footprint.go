package zero

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/offload"
)

// A Footprint is what one rank's engine takes from its pool, in bytes.
type Footprint struct {
	// Weights, Masters, Gradients and State are kept from step to step, in whatever tier has room. Masters counts
	// only the float32 copies of 16-bit weights. Gradients counts every row of a sparse parameter, though only
	// those that have a gradient take room.
	Weights, Masters, Gradients, State int64
	// Trained is the part of Weights that is not frozen, and Sourced the part that needs no room in a swap file.
	Trained, Sourced int64
	// Backups is what [Engine.Perturb] and [Engine.UseAverage] add, once they are used.
	Backups int64
	// Passing is about what a step holds besides: gathered weights, and gradients on their way.
	Passing int64
	// Least is the least budget that New accepts, given an offload directory.
	Least int64
	// Chunk is the size of the largest chunk in float32.
	Chunk int64
}

// Kept returns the bytes that are kept from step to step.
func (f Footprint) Kept() int64 { return f.Weights + f.Masters + f.Gradients + f.State }

// Measure returns the footprint that [New] would have on each of a number of ranks. It takes no memory for the
// parameters and calls no Init, so it serves for a model and a cluster of any size.
func Measure(specs []Spec, cfg Config, ranks int) (f Footprint, err error) {
	var faults fault.Fields
	if faults.That(ranks >= 1 && ranks <= 1<<20, "the number of ranks", ranks, "from 1 to 2^20"); len(faults) > 0 {
		return f, faults.Err()
	}
	s, err := settle(cfg, specs, 0, ranks)
	if err != nil {
		return f, err
	}
	for _, c := range s.layout.Chunks {
		sizes := c.Sizes()
		f.Weights, f.Sourced, f.Masters = f.Weights+sizes.Weights, f.Sourced+sizes.Sourced, f.Masters+sizes.Master
		f.Gradients, f.State = f.Gradients+sizes.Gradient, f.State+sizes.Optimizer
		if f.Chunk = max(f.Chunk, sizes.WholeFloats); !c.Frozen {
			f.Trained += sizes.Weights
		}
		if !c.Frozen && c.Kind == chunk.Dense {
			f.Backups += offload.PageSize(device.Float32.Bytes(c.Shard.Len()))
		}
	}
	work, callers := s.layout.Needs()
	f.Passing, f.Least = s.layout.Passing(), work.Pinned+callers.Pinned
	return f, nil
}

func checkBudget(pool *offload.Pool) error {
	err := pool.Check()
	if small, ok := errors.AsType[*offload.BudgetError](err); ok && !small.NoDisk {
		return fmt.Errorf("%w, or less with smaller chunks", err)
	}
	return err
}

// thisProcess tells the ranks that share this process from the others.
var thisProcess = rand.Text()

var memoryCapacity = system.MemoryCapacity

// checkCapacity refuses engines with no pool that this process could never hold. The system lends memory that it does
// not have, so they would otherwise be killed as they filled it. All ranks must call it together.
func checkCapacity(ctx context.Context, peers *engine.Peers, s *settings) error {
	var mine, total int64
	for _, c := range s.layout.Chunks {
		if s.config.Memory == nil {
			mine += c.Sizes().Certain
		}
	}
	demands, err := rendezvous.Collect(ctx, peers.Member, map[string]int64{thisProcess: mine}, nil)
	if err != nil || mine == 0 {
		return err
	}
	for _, demand := range demands {
		total += demand[thisProcess]
	}
	if capacity, err := memoryCapacity(); err == nil && total > capacity { // A system that does not say is given the benefit.
		return fmt.Errorf("the model takes at least %s in this process, which can have %s: set Config.Memory to a pool with a Host budget and a Dir",
			humanize.IBytes(uint64(total)), humanize.IBytes(uint64(capacity)))
	}
	return nil
}
