package train

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/swap"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

const (
	// chunksPerRank is more than an engine pins at once, at any stage and under any rule of ours.
	chunksPerRank = 12
	// Below minChunkBytes a step is all bookkeeping, and above maxChunkBytes it gains nothing.
	minChunkBytes, maxChunkBytes = 16 << 10, 32 << 20
)

// leaseBytes returns the room that all ranks need to lease the largest tensor at once. An engine asks its pool only
// for leases within a chunk, but a layer leases its weight whole.
func (s Settings) leaseBytes(specs []zero.Spec) int64 {
	largest := 0
	for _, spec := range specs {
		size := precisions[s.Precision].Size()
		for _, n := range spec.Shape {
			size *= n
		}
		largest = max(largest, size)
	}
	return int64(s.Ranks) * offload.PageSize(largest)
}

// chunkBytes returns the largest chunk that fits in the budget beside the leases. So a budget is refused only with
// the smallest chunks, and the least that the engine then names is the least for the run.
func (s Settings) chunkBytes(leases int64) int64 {
	if s.Memory == 0 {
		return 0
	}
	return min(max((s.Memory-leases)/int64(s.Ranks*chunksPerRank), minChunkBytes), maxChunkBytes)
}

// explain gives an engine's error its remedy in terms of flags, if it has one.
func explain(err error) error {
	if errors.Is(err, zero.ErrDiverged) {
		return fmt.Errorf("%w; lower --lr or --loss-scale", err)
	}
	if _, ok := errors.AsType[*swap.Error](err); ok {
		return fmt.Errorf("%w; choose an --offload-dir on a sound disk with room, or raise --memory", err)
	}
	small, ok := errors.AsType[*offload.BudgetError](err)
	if !ok {
		return err
	}
	return fmt.Errorf("--memory %s is too small for this model, precision and number of ranks; the least that would do is --memory %dKiB",
		humanize.IBytes(uint64(small.Budget)), (small.Least+1023)/1024)
}

// Tiers holds a number of bytes for each tier.
type Tiers struct {
	Host int64 `json:"host"`
	Disk int64 `json:"disk"`
}
