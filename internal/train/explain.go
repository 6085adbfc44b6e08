package train

import (
	"errors"
	"fmt"
	"strings"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/host/swap"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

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

// A budgetError words a refusal for a user who gave --memory and --device-memory, or did not.
type budgetError struct {
	*sizing.TooSmall
	asked Resources
}

func (e budgetError) Unwrap() error { return e.TooSmall }

func (e budgetError) Error() string {
	var refusals []string
	refuse := func(flag, otherwise string, asked, budget, least int64) {
		what := flag + " " + Bytes(budget)
		if asked == 0 {
			what = otherwise + ", " + Bytes(budget) + ","
		}
		if budget < least {
			refusals = append(refusals, fmt.Sprintf("%s is too small for this model, batch and number of ranks; the least that would do is %s %dKiB (%s)",
				what, flag, (least+1023)>>10, Bytes(sizing.RoundUp(least))))
		}
	}
	refuse("--device-memory", "the GPU's memory that is available", e.asked.DeviceMemory, e.Budget.Device, e.Least.Device)
	refuse("--memory", "the memory that is available", e.asked.Memory, e.Budget.Host, e.Least.Host)
	return strings.Join(refusals, "; and ")
}

// Bytes writes a size for people to read.
func Bytes(n int64) string { return humanize.IBytes(uint64(n)) }
