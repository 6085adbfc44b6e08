package transporttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
)

func (w World) testUneven(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		for label, unit := range []int{0, 1, 1024, w.Large} {
			length := func(from, to int) int { return (from + 2*to + label) % 3 * unit }
			assert.NoError(t, post(t, transport, on(transport.Rank()), label, length).Collect(ctx))
		}
	})
}

// Rank 0 waits for all its exchanges at once, and each other rank in an order of its own.
func (w World) testAnyOrder(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		var parcels []*Parcel
		for label, n := range []int{w.Large, 64, 0, 5000, 64, 20_000, 1} {
			parcels = append(parcels, Post(t, transport, on(transport.Rank()), label, n))
		}
		var waiting sync.WaitGroup
		for i := range parcels {
			if rank := transport.Rank(); rank == 0 {
				waiting.Go(func() { assert.NoError(t, parcels[i].Collect(ctx)) })
			} else {
				assert.NoError(t, parcels[len(parcels)-1-i*rank%len(parcels)].Collect(ctx))
			}
		}
		waiting.Wait()
	})
}

func (w World) testNoWaiter(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		parcel := Post(t, transport, on(transport.Rank()), 0, w.Large)
		if transport.Rank() != 1 {
			w.Await(t, "collected", 1)
		}
		assert.NoError(t, parcel.Collect(ctx))
		w.Mark(t, "collected", transport.Rank())
	})
}

// Rank 1 closes with one exchange under way, which completes, and never starts the two that the others have.
func (w World) testClose(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		rank := transport.Rank()
		first := Post(t, transport, on(transport.Rank()), 0, w.Large)
		var doomed []*Parcel
		if rank != 1 {
			doomed = append(doomed, Post(t, transport, on(transport.Rank()), 1, w.Large), Post(t, transport, on(transport.Rank()), 2, 1))
		}
		if w.Meet(t, "started", rank); rank == 1 {
			transport.Close(&comm.RankError{Rank: 1, Err: errors.New("gone")})
			transport.Close(&comm.RankError{Rank: 1, Err: errors.New("gone again")})
		}
		assert.NoError(t, first.Collect(ctx))
		for _, parcel := range append(doomed, Post(t, transport, on(transport.Rank()), 3, 0)) {
			AssertBlames(t, parcel.Collect(ctx), 1, "gone")
		}
		w.Meet(t, "failed", rank) // so it was Close that ended the waits
	})
}

// Rank 1 gives up on an exchange that the others start only afterwards.
func (w World) testCancel(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		if transport.Rank() == 1 {
			cancelled, cancel := context.WithCancel(ctx)
			cancel()
			assert.ErrorIs(t, Post(t, transport, on(transport.Rank()), 0, w.Large).Collect(cancelled), context.Canceled)
			w.Mark(t, "gave up", 1)
			return
		}
		w.Await(t, "gave up", 1)
		AssertBlames(t, Post(t, transport, on(transport.Rank()), 0, w.Large).Collect(ctx), 1, "context canceled")
	})
}

// Ranks stop or give up at random, with exchanges under way. Every wait ends, those that succeed have the right values,
// and nothing is left over to spoil the next run.
func (w World) testDisorder(t *testing.T) {
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	on := w.Own
	if on == nil {
		on = allOn(device.CPU())
	}
	for seed := range uint64(25) {
		w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
			shared, own := rand.New(rand.NewPCG(seed, 0)), rand.New(rand.NewPCG(seed, uint64(1+transport.Rank())))
			var parcels []*Parcel
			for i := range 3 + own.IntN(4) {
				n := []int{0, 64, 3000, 20_000, w.Large / 4}[shared.IntN(5)]
				parcels = append(parcels, Post(t, transport, on(transport.Rank()), 6*int(seed)+i, n))
			}
			transport.Close(&comm.RankError{Rank: transport.Rank(), Err: errors.New("enough")})
			for _, i := range own.Perm(len(parcels)) {
				if err := parcels[i].Collect([]context.Context{cancelled, ctx, ctx, ctx}[own.IntN(4)]); err != nil {
					assert.Regexp(t, "enough|context canceled", err.Error())
				}
			}
		})
		w.assertSums(t)
	}
}

// AssertBlames checks that err wraps a RankError with this rank and cause.
func AssertBlames(t *testing.T, err error, rank int, cause string) {
	t.Helper()
	if origin := new(comm.RankError); assert.ErrorAs(t, err, &origin) {
		assert.Equal(t, rank, origin.Rank, "%v", err)
		assert.ErrorContains(t, origin.Err, cause)
	}
}
