package transporttest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/comm"
)

// However the last rank fails, and whatever the others are doing, all get its error and can run again.
func (w World) testFailure(t *testing.T) {
	culprit, broke := w.Ranks-1, errors.New("it broke")
	failures := []struct {
		text string
		fail func() error
	}{
		{"in step 3: it broke", func() error { return fmt.Errorf("in step 3: %w", broke) }},
		{"panic: out of luck", func() error { panic("out of luck") }},
		{"its goroutine exited", func() error { runtime.Goexit(); return nil }},
	}
	others := []func(context.Context, comm.Group) error{
		func(ctx context.Context, group comm.Group) error {
			return fmt.Errorf("in a sum: %w", group.Sum(ctx, nil))
		},
		func(ctx context.Context, _ comm.Group) error { <-ctx.Done(); return ctx.Err() },
		func(context.Context, comm.Group) error { return nil },
	}
	for i, failure := range failures {
		for _, other := range others {
			failedHere := false
			err := w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
				if group.Rank() != culprit {
					return other(ctx, group)
				}
				failedHere = true
				return failure.fail()
			})
			AssertBlames(t, err, culprit, failure.text)
			assert.NotContains(t, fmt.Sprint(err), "in a sum")
			assert.Equal(t, failedHere && i == 0, errors.Is(err, broke))
		}
	}
	w.assertSums(t)
}

func (w World) assertSums(t *testing.T) {
	assert.NoError(t, w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		totals := []float64{1, float64(group.Rank())}
		err := group.Sum(ctx, totals)
		assert.Equal(t, []float64{float64(w.Ranks), float64(w.Ranks * (w.Ranks - 1) / 2)}, totals)
		return err
	}))
}

func (w World) testDeparture(t *testing.T) {
	err := w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		if group.Rank() == 1 {
			return nil
		}
		return group.Sum(ctx, nil)
	})
	AssertBlames(t, err, 1, "it has finished, and left the group")
	w.assertSums(t)
}

func (w World) testInterruption(t *testing.T) {
	err := w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		for step := 0; ; step++ {
			if step == 20 && group.Rank() == 1 {
				cancel(errors.New("interrupted"))
			}
			if err := group.Sum(ctx, nil); err != nil {
				return err
			}
		}
	})
	AssertBlames(t, err, 1, "interrupted")
	w.assertSums(t)
}
