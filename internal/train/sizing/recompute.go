package sizing

import (
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// A cost is what the dry run takes at one recompute level.
type cost struct {
	nn.ActivationSize
	multiplyAdds float64 // in the kernels that may be run again
	spilled      int64   // bytes of saved values
}

func multiplyAdds(kernel driver.Kernel) float64 {
	switch k := kernel.(type) {
	case compute.MatMul:
		return float64(k.M) * float64(k.N) * float64(k.K)
	case compute.Conv:
		return float64(k.Y.Len()) * float64(k.W.Len()/max(k.Shape.OutChannels, 1))
	case compute.Attention:
		return scores(k.AttentionPlan, k.Lengths) * float64(k.Heads*k.Dim) // two products, of which half is masked
	}
	return 0
}

// rates are the seconds that this machine takes for a multiply-add, and to write a byte to the swap file and read it back.
type rates struct{ multiplyAdd, swap float64 }

// quickest returns the recompute level, of those that are possible, at which computing again and swapping take least time
// together. The highest is always possible.
func quickest(costs []cost, possible func(level int) bool, r rates) (best int) {
	least := math.Inf(1)
	for level, c := range costs {
		if seconds := c.multiplyAdds*r.multiplyAdd + float64(c.spilled)*r.swap; seconds <= least && (level == len(costs)-1 || possible(level)) {
			best, least = level, seconds
		}
	}
	return best
}

// swappingLevel returns the recompute level of a job that must use the disk at any. On a fast disk it takes less time to read a
// product back than to compute it again, so this times a little of each. No choice changes a bit of any result.
func (j Job) swappingLevel(costs []cost, s Sizes, room Budget) int {
	const worthTiming = 128 * mebibyte
	highest := len(costs) - 1
	if j.GPUs > 0 || j.SwapDir == "" || costs[min(1, highest)].Saved-costs[highest].Saved < worthTiming {
		return highest
	}
	if inMemory, err := system.InMemory(j.SwapDir); inMemory || err != nil {
		return highest
	}
	free, err := system.FreeDisk(j.SwapDir)
	if err != nil {
		return highest
	}
	swap, err := swapSeconds(j.SwapDir, 1, 1)
	if err != nil {
		return highest // The run will say what is wrong with the folder.
	}
	sample := product{512, 512, 512, false, true, j.Config.Precision, j.Config.Precision}
	return quickest(costs, func(level int) bool {
		s.Activations = costs[level].ActivationSize
		// Level 0 spills nothing. Checkpoints and other processes may want the same disk.
		return level > 0 && room.Covers(j.need(s, 2*s.Engine.Least)) && int64(j.Ranks)*s.stored() < free/4
	}, rates{sample.seconds() / float64(sample.m*sample.n*sample.k), swap})
}
