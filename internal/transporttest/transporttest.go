// Package transporttest is the suite that every comm.Transport passes.
package transporttest

import (
	"context"
	"errors"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
	"github.com/zeroshard/zeroshard/internal/devicetest"
	"github.com/zeroshard/zeroshard/internal/rendezvous"
)

// Run tests the transports that connect returns, one for each rank.
func Run(t *testing.T, connect func(ranks int) []rendezvous.Transport) {
	onRanks := func(ranks int, body func(rendezvous.Transport)) {
		var running sync.WaitGroup
		for _, transport := range connect(ranks) {
			running.Go(func() { body(transport) })
		}
		running.Wait()
	}
	t.Run("AllToAll", func(t *testing.T) {
		devicetest.Each(t, func(t *testing.T, on device.Device) {
			for ranks := 1; ranks <= 4; ranks++ {
				onRanks(ranks, func(transport rendezvous.Transport) { exchangeUnevenly(t, transport, on) })
			}
		})
	})
	t.Run("Close", func(t *testing.T) {
		onRanks(3, func(transport rendezvous.Transport) {
			if transport.Rank() == 1 {
				transport.Close(errors.New("gone"))
			}
			for range 2 {
				assert.Error(t, exchangeNothing(t.Context(), transport))
			}
		})
	})
	t.Run("Cancel", func(t *testing.T) {
		cancelled, cancel := context.WithCancel(t.Context())
		cancel()
		onRanks(2, func(transport rendezvous.Transport) {
			if transport.Rank() == 1 { // and the other rank never starts
				assert.Error(t, exchangeNothing(cancelled, transport))
			}
		})
	})
}

func exchangeNothing(ctx context.Context, transport rendezvous.Transport) error {
	nothing := make([]device.Buffer, transport.Size())
	return transport.AllToAll(nothing, nothing)(ctx)
}

// exchangeUnevenly sends messages of several lengths, some empty, that are made just before and overwritten just after.
func exchangeUnevenly(t *testing.T, transport rendezvous.Transport, on device.Device) {
	me, ranks := transport.Rank(), transport.Size()
	length := func(from, to int) int { return (from + 2*to + 1) % 3 * 1000 }
	value := func(from, to int) float32 { return float32(10*from + to) }
	alloc := func(n int) device.Buffer {
		b, err := on.Alloc(device.BFloat16, n)
		assert.NoError(t, err)
		t.Cleanup(func() { on.Free(b) })
		return b
	}
	send, recv := make([]device.Buffer, ranks), make([]device.Buffer, ranks)
	for peer := range ranks {
		send[peer], recv[peer] = alloc(length(me, peer)), alloc(length(peer, me))
		compute.Launch(on, compute.Fill{Dst: send[peer], Value: value(me, peer)})
	}
	assert.NoError(t, transport.AllToAll(send, recv)(t.Context()))
	for peer := range ranks {
		compute.Launch(on, compute.Fill{Dst: send[peer], Value: -1})
		got := make([]float32, length(peer, me))
		assert.NoError(t, recv[peer].ReadFloats(got))
		assert.Equal(t, slices.Repeat([]float32{value(peer, me)}, len(got)), got)
	}
}
