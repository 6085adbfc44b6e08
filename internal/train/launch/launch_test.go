package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/internal/host/system"
)

func span(lo, hi int) (processors []int) {
	for ; lo < hi; lo++ {
		processors = append(processors, lo)
	}
	return processors
}

func TestProcessorsAreDividedOnce(t *testing.T) {
	quota := system.Limits{"job": 6000}
	for name, c := range map[string]struct {
		host    []claim
		threads int
		warned  bool
	}{
		"unbound":          {[]claim{{Processors: span(0, 12)}, {Processors: span(0, 12)}, {Processors: span(0, 12)}}, 4, false},
		"a socket each":    {[]claim{{Processors: span(0, 6)}, {Processors: span(6, 12)}}, 6, false},
		"two on a socket":  {[]claim{{Processors: span(0, 6)}, {Processors: span(6, 12)}, {Processors: span(0, 6)}}, 3, false},
		"a core each":      {[]claim{{Processors: span(0, 2)}, {Processors: span(2, 4)}}, 2, true},
		"oversubscribed":   {[]claim{{Processors: span(0, 1)}, {Processors: span(0, 1)}}, 1, true},
		"a shared quota":   {[]claim{{Processors: span(0, 6), Time: quota}, {Processors: span(6, 12), Time: quota}}, 3, false},
		"a quota for each": {[]claim{{Processors: span(0, 12), Time: system.Limits{"a": 2500}}, {Processors: span(0, 12), Time: system.Limits{"b": 2500}}}, 2, false},
	} {
		share := divide(c.host[0], c.host, 12)
		assert.Equal(t, c.threads, share.Threads, name)
		assert.Equal(t, c.warned, share.Warning != "", name)
	}
}

func TestEachMemoryLimitIsDividedAmongThoseUnderIt(t *testing.T) {
	host := []claim{
		{Memory: system.Limits{"machine": 900, "job": 500, "task 0": 200}},
		{Memory: system.Limits{"machine": 900, "job": 500, "task 1": 400}},
		{Memory: system.Limits{"machine": 900}},
	}
	for rank, want := range []int64{200, 250, 300} {
		assert.Equal(t, want, divide(host[rank], host, 0).Memory)
	}
}

func TestGOMAXPROCSIsNotDivided(t *testing.T) {
	t.Setenv("GOMAXPROCS", "37")
	share, err := Processes{}.share(t.Context())
	require.NoError(t, err)
	assert.Equal(t, 37, share.Threads)
}

// each calls body on so many processes, which are in pairs on machines.
func each(t *testing.T, processes int, body func(context.Context, Processes) error) error {
	return comm.Run(t.Context(), processes, func(ctx context.Context, group comm.Group) error {
		first := group.Rank() &^ 1
		return body(ctx, Processes{group: &group, host: span(first, min(first+2, processes))})
	})
}

func TestGatherHostLeavesOutOtherMachines(t *testing.T) {
	require.NoError(t, each(t, 3, func(ctx context.Context, c Processes) error {
		near, err := GatherHost(ctx, c, "a test", 10*c.Rank())
		assert.Equal(t, [][]int{{0, 10}, {20}}[c.Rank()/2], near)
		return err
	}))
}

func TestFollowersHearFromTheLeaderUntilItsWorkHasEnded(t *testing.T) {
	var led atomic.Bool
	require.NoError(t, each(t, 3, func(ctx context.Context, c Processes) error {
		return c.LeadThenFollow(ctx, "a test", func() error {
			if !c.Leads() {
				assert.True(t, led.Load())
				return nil
			}
			for before := c.group.Sent(); c.group.Sent() == before; { // This ends only if a heartbeat goes out meanwhile.
				time.Sleep(time.Millisecond)
			}
			led.Store(true)
			return nil
		})
	}))
}

func TestFailureOfTheLeadersWorkEndsAll(t *testing.T) {
	err := each(t, 2, func(ctx context.Context, c Processes) error {
		err := c.LeadThenFollow(ctx, "a test", func() error { return fmt.Errorf("the work of %d", c.Rank()) })
		assert.ErrorContains(t, err, "the work of 0")
		return err
	})
	assert.EqualError(t, err, "rank 0: the work of 0")
}

func TestAProcessThatCannotJoinSaysSoUnlessTheJobEndsFirst(t *testing.T) {
	refusal := errors.New("no library")
	for hostRank, want := range []time.Duration{0, grace} {
		synctest.Test(t, func(t *testing.T) {
			l := Launcher{HostRank: hostRank, Join: func(mpi.Options) (World, error) { return nil, refusal }}
			start, told := time.Now(), []time.Duration{}
			err := l.Run(t.Context(), mpi.Options{}, nil, func(error) { told = append(told, time.Since(start)) }, nil)
			assert.Equal(t, refusal, err)
			assert.Equal(t, []time.Duration{want}, told)
		})
	}
}

func TestWhoSpeaks(t *testing.T) {
	failed := &comm.RankError{Rank: 2, Err: errors.New("no disk")}
	silent := func(rank int) error { return &comm.RankError{Rank: rank, Err: os.ErrDeadlineExceeded} }
	const never = -1
	for _, c := range []struct {
		err   error
		waits []time.Duration // by rank
	}{
		{failed, []time.Duration{0, never, never}},
		{silent(1), []time.Duration{0, 2 * grace, grace}},
		{silent(0), []time.Duration{2 * grace, 0, grace}},
		{fmt.Errorf("%w; and then %w", failed, silent(0)), []time.Duration{2 * grace, 0, grace}},
	} {
		for rank, want := range c.waits {
			synctest.Test(t, func(t *testing.T) {
				start, wait := time.Now(), time.Duration(never)
				if speaks(t.Context(), rank, len(c.waits), c.err) {
					wait = time.Since(start)
				}
				assert.Equal(t, want, wait, "rank %d, of %v", rank, c.err)
			})
		}
	}
}
