package sizing

import (
	"fmt"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

// OrAvailable returns a budget that was asked for, and in place of 0 most of the memory that the process could have.
func OrAvailable(budget int64) (int64, error) {
	if budget > 0 {
		return budget, nil
	}
	available, err := system.AvailableMemory()
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory is available (%w); give a budget", err)
	}
	return MostOf(available), nil
}

// MostOf returns the default budget of a process that could have so much. The rest is for the page cache and other programs.
func MostOf(available int64) int64 { return available / 10 * 9 / mebibyte * mebibyte }

// MostOfGPU returns the default budget of a process that could have so much of a GPU. The rest is for what NVIDIA's
// libraries allocate there, and for the driver's rounding of blocks.
func MostOfGPU(free int64) int64 { return max((free-max(free/16, 1<<30))/mebibyte, 1) * mebibyte }
