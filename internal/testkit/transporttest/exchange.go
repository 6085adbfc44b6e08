package transporttest

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

func (w World) testUneven(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		for label, unit := range []int{0, 1, 1024, w.Large} {
			length := func(from, to int) int { return (from + 2*to + label) % 3 * unit }
			assert.NoError(t, start(t, transport, on(transport.Rank()), label, length).Wait(ctx))
		}
	})
}

// Rank 0 waits for all its exchanges at once, and each other rank in an order of its own.
func (w World) testAnyOrder(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		var exchanges []*Exchange
		for label, n := range []int{w.Large, 64, 0, 5000, 64, 20_000, 1} {
			exchanges = append(exchanges, Start(t, transport, on(transport.Rank()), label, n))
		}
		var waiting sync.WaitGroup
		for i := range exchanges {
			if rank := transport.Rank(); rank == 0 {
				waiting.Go(func() { assert.NoError(t, exchanges[i].Wait(ctx)) })
			} else {
				assert.NoError(t, exchanges[len(exchanges)-1-i*rank%len(exchanges)].Wait(ctx))
			}
		}
		waiting.Wait()
	})
}

func (w World) testNoWaiter(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		x := Start(t, transport, on(transport.Rank()), 0, w.Large)
		if transport.Rank() != 1 {
			w.Await(t, "waited", 1)
		}
		assert.NoError(t, x.Wait(ctx))
		w.Mark(t, "waited", transport.Rank())
	})
}

// Rank 1 closes with one exchange under way, which completes, and never starts the two that the others have.
func (w World) testClose(t *testing.T, on placement) {
	w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		rank := transport.Rank()
		first := Start(t, transport, on(transport.Rank()), 0, w.Large)
		var doomed []*Exchange
		if rank != 1 {
			doomed = append(doomed, Start(t, transport, on(transport.Rank()), 1, w.Large), Start(t, transport, on(transport.Rank()), 2, 1))
		}
		if w.Meet(t, "started", rank); rank == 1 {
			transport.Close(&comm.RankError{Rank: 1, Err: errors.New("gone")})
			transport.Close(&comm.RankError{Rank: 1, Err: errors.New("gone again")})
		}
		assert.NoError(t, first.Wait(ctx))
		for _, x := range append(doomed, Start(t, transport, on(transport.Rank()), 3, 0)) {
			AssertBlames(t, x.Wait(ctx), 1, "gone")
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
			assert.ErrorIs(t, Start(t, transport, on(transport.Rank()), 0, w.Large).Wait(cancelled), context.Canceled)
			w.Mark(t, "gave up", 1)
			return
		}
		w.Await(t, "gave up", 1)
		AssertBlames(t, Start(t, transport, on(transport.Rank()), 0, w.Large).Wait(ctx), 1, "context canceled")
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
			var exchanges []*Exchange
			for i := range 3 + own.IntN(4) {
				n := []int{0, 64, 3000, 20_000, w.Large / 4}[shared.IntN(5)]
				exchanges = append(exchanges, Start(t, transport, on(transport.Rank()), 6*int(seed)+i, n))
			}
			transport.Close(&comm.RankError{Rank: transport.Rank(), Err: errors.New("enough")})
			for _, i := range own.Perm(len(exchanges)) {
				if err := exchanges[i].Wait([]context.Context{cancelled, ctx, ctx, ctx}[own.IntN(4)]); err != nil {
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

// An Exchange is one rank's side of an AllToAll that is under way, in which every value says where it belongs.
type Exchange struct {
	t          *testing.T
	on         device.Device
	me, label  int
	send, recv []device.Buffer
	wait       func(context.Context) error
}

// Start starts an exchange of n values between each pair of ranks. The label tells it from others.
func Start(t *testing.T, transport comm.Transport, on device.Device, label, n int) *Exchange {
	return start(t, transport, on, label, func(int, int) int { return n })
}

// start leaves the making of the values queued on the device.
func start(t *testing.T, transport comm.Transport, on device.Device, label int, length func(from, to int) int) *Exchange {
	x := &Exchange{t: t, on: on, me: transport.Rank(), label: label}
	for peer := range transport.Size() {
		x.send, x.recv = append(x.send, x.alloc(length(x.me, peer))), append(x.recv, x.alloc(length(peer, x.me)))
		assert.NoError(t, x.send[peer].WriteFloats(x.values(x.me, peer, x.send[peer].Len())))
	}
	x.wait = transport.AllToAll(x.send, x.recv)
	return x
}

func (x *Exchange) alloc(n int) (b device.Buffer) {
	if n > 0 {
		var err error
		b, err = x.on.Alloc(device.Float32, n)
		assert.NoError(x.t, err)
	}
	return b
}

func (x *Exchange) values(from, to, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i + 1000*x.label + 100*from + 10*to)
	}
	return values
}

// Wait waits for the exchange, and checks what came unless it failed. Then it spoils the buffers and unmaps them,
// which shows if the transport was not done with them.
func (x *Exchange) Wait(ctx context.Context) error {
	err := x.wait(ctx)
	for _, b := range x.send {
		if b.Len() > 0 {
			compute.Launch(x.on, compute.Fill{Dst: b, Value: -1})
			x.on.Free(b)
		}
	}
	for peer, b := range x.recv {
		if b.Len() > 0 {
			got := make([]float32, b.Len())
			assert.NoError(x.t, b.ReadFloats(got))
			assert.True(x.t, err != nil || slices.Equal(x.values(peer, x.me, len(got)), got), "exchange %d, from rank %d to %d", x.label, peer, x.me)
			x.on.Free(b)
		}
	}
	assert.NoError(x.t, x.on.Wait())
	return err
}
