package sizing

import (
	"fmt"
	"math"

	"github.com/dustin/go-humanize"
)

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

// A TooSmall is the error of a budget in which the job cannot run.
type TooSmall struct{ Budget, Least Budget }

func (e *TooSmall) Error() string {
	return fmt.Sprintf("a memory budget of %v is too small: the least that would do is %v", e.Budget, Budget{RoundUp(e.Least.Host), RoundUp(e.Least.Device)})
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
