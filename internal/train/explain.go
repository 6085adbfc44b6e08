package train

import (
	"errors"
	"fmt"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/sizing"
	"github.com/zeroshard/zeroshard/internal/swap"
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

// A budgetError words a refusal for a user who gave --memory, or did not.
type budgetError struct {
	*sizing.TooSmall
	given bool
}

func (e budgetError) Unwrap() error { return e.TooSmall }

func (e budgetError) Error() string {
	budget := "--memory " + Bytes(e.Budget)
	if !e.given {
		budget = "the memory that is available, " + Bytes(e.Budget) + ","
	}
	return fmt.Sprintf("%s is too small for this model, batch and number of ranks; the least that would do is --memory %dKiB (%s)",
		budget, e.Least>>10, Bytes(e.Least))
}

// Bytes writes a size for people to read.
func Bytes(n int64) string { return humanize.IBytes(uint64(n)) }
