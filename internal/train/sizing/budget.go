package sizing

import (
	"fmt"
	"math"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

const mebibyte = 1 << 20

// A Budget is a number of bytes for each kind of memory: the host's, and that of each GPU if there are any.
type Budget struct{ Host, Device int64 }

// Minimum is the Device of a budget that asks for the least that would do.
const Minimum = -1

// Covers reports whether b has as much of each as need.
func (b Budget) Covers(need Budget) bool { return b.Host >= need.Host && b.Device >= need.Device }

func (b Budget) atLeast(need Budget) Budget {
	return Budget{max(b.Host, need.Host), max(b.Device, need.Device)}
}

func (b Budget) String() string {
	if b.Device == 0 {
		return humanize.IBytes(uint64(b.Host))
	}
	return fmt.Sprintf("%s with %s on each GPU", humanize.IBytes(uint64(b.Host)), humanize.IBytes(uint64(b.Device)))
}

// RoundUp raises a size to one that is printed exactly, so that a budget which is copied from the print is enough.
func RoundUp(bytes int64) int64 {
	unit := 1.0
	for float64(bytes) >= 1024*unit {
		unit *= 1024
	}
	if float64(bytes) < 10*unit { // Only then is a decimal shown.
		unit /= 10
	}
	return int64(math.Ceil(float64(bytes)/unit) * unit)
}

// ParseBytes reads a budget as a user writes it, such as 512MiB.
func ParseBytes(text string) (int64, error) {
	n, err := humanize.ParseBytes(text)
	// That drops commas, and would take 1,5GiB for 15GiB.
	if err != nil || n == 0 || n > humanize.PiByte || strings.Contains(text, ",") {
		return 0, fmt.Errorf("%q is not a size from 1 byte to 1PiB, such as 512MiB or 1.5GiB", text)
	}
	return int64(n), nil
}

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
