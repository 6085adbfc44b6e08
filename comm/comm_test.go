package comm_test

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"go.uber.org/goleak"

	"github.com/zeroshard/zeroshard/comm"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func ExampleRun() {
	err := comm.Run(context.Background(), 3, func(ctx context.Context, group comm.Group) error {
		totals := []float64{1, float64(group.Rank())}
		if err := group.Sum(ctx, totals); err != nil {
			return err
		}
		if group.Rank() == 0 {
			fmt.Println(totals)
		}
		return nil
	})
	fmt.Println(err)
	// Output:
	// [3 3]
	// <nil>
}

func TestSumOfAnyLength(t *testing.T) {
	require.NoError(t, comm.Run(t.Context(), 5, func(ctx context.Context, group comm.Group) error {
		for n := range 70 { // across the length at which a message takes a second exchange
			values, want := make([]float64, n), make([]float64, n)
			for i := range values {
				values[i], want[i] = float64(i*group.Rank()), float64(i*10)
			}
			require.NoError(t, group.Sum(ctx, values))
			require.Equal(t, want, values)
		}
		assert.ErrorContains(t, group.Sum(ctx, make([]float64, group.Rank()/4)), "rank 4 in Sum of 1 values")
		return group.Sum(ctx, nil)
	}))
}

func TestTroubleOnOneRankReachesAll(t *testing.T) {
	boom := errors.New("boom")
	for want, trouble := range map[string]func() error{
		"rank 2: boom":                 func() error { return boom },
		"rank 2: panic: boom":          func() error { panic(boom) },
		"rank 2: its goroutine exited": func() error { runtime.Goexit(); return nil },
		"rank 2: it has finished":      func() error { return nil },
	} {
		err := comm.Run(t.Context(), 4, func(ctx context.Context, group comm.Group) error {
			if group.Rank() == 2 {
				return trouble()
			}
			err := group.Sum(ctx, nil)
			assert.ErrorContains(t, err, want)
			return err
		})
		assert.ErrorContains(t, err, want)
	}
}

func TestFailureCancelsTheOtherRanks(t *testing.T) {
	boom := errors.New("boom")
	assert.ErrorIs(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
		if group.Rank() == 1 {
			return boom
		}
		<-ctx.Done()
		return ctx.Err()
	}), boom)
}

func TestCancellingEndsAWait(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	waited := make(chan struct{})
	err := comm.Run(ctx, 2, func(ctx context.Context, group comm.Group) error {
		if group.Rank() == 1 {
			cancel()
			<-waited
			return nil
		}
		defer close(waited)
		return group.Sum(ctx, nil)
	})
	require.ErrorIs(t, err, context.Canceled)
	assert.ErrorContains(t, err, "rank 0")
}

func TestRankCountIsChecked(t *testing.T) {
	for _, ranks := range []int{0, -1, comm.MaxRanks + 1} {
		assert.ErrorContains(t, comm.Run(t.Context(), ranks, nil), "from 1 to 1024")
	}
}
