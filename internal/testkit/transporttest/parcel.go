package transporttest

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A Parcel is one rank's side of an exchange that is under way, in which every value says where it belongs.
type Parcel struct {
	t          *testing.T
	on         device.Device
	me, label  int
	send, recv []device.Buffer
	wait       func(context.Context) error
}

// Post starts an exchange of n values between each pair of ranks. The label tells it from others.
func Post(t *testing.T, transport comm.Transport, on device.Device, label, n int) *Parcel {
	return post(t, transport, on, label, func(int, int) int { return n })
}

// post leaves the making of the values queued on the device.
func post(t *testing.T, transport comm.Transport, on device.Device, label int, length func(from, to int) int) *Parcel {
	p := &Parcel{t: t, on: on, me: transport.Rank(), label: label}
	for peer := range transport.Size() {
		p.send, p.recv = append(p.send, p.alloc(length(p.me, peer))), append(p.recv, p.alloc(length(peer, p.me)))
		assert.NoError(t, p.send[peer].WriteFloats(p.values(p.me, peer, p.send[peer].Len())))
	}
	p.wait = transport.AllToAll(p.send, p.recv)
	return p
}

func (p *Parcel) alloc(n int) (b device.Buffer) {
	if n > 0 {
		var err error
		b, err = p.on.Alloc(device.Float32, n)
		assert.NoError(p.t, err)
	}
	return b
}

func (p *Parcel) values(from, to, n int) []float32 {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(i + 1000*p.label + 100*from + 10*to)
	}
	return values
}

// Collect waits for the exchange, and checks what came unless it failed. Then it spoils the buffers and unmaps them,
// which shows if the transport was not done with them.
func (p *Parcel) Collect(ctx context.Context) error {
	err := p.wait(ctx)
	for _, b := range p.send {
		if b.Len() > 0 {
			compute.Launch(p.on, compute.Fill{Dst: b, Value: -1})
			p.on.Free(b)
		}
	}
	for peer, b := range p.recv {
		if b.Len() > 0 {
			got := make([]float32, b.Len())
			assert.NoError(p.t, b.ReadFloats(got))
			assert.True(p.t, err != nil || slices.Equal(p.values(peer, p.me, len(got)), got), "exchange %d, from rank %d to %d", p.label, peer, p.me)
			p.on.Free(b)
		}
	}
	assert.NoError(p.t, p.on.Wait())
	return err
}
