package zero

import (
	"context"
	"fmt"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// A Lease keeps a parameter's weights in the device's memory, to be read. It counts against the budget, and Step
// refuses to run while one is held.
type Lease struct {
	param    *Param
	pins     chunk.Pins
	weights  device.Buffer
	released atomic.Bool
}

// Acquire leases p's weights, gathering them from other ranks if need be. If they do not fit in the budget beside
// what is already leased, the error wraps [offload.ErrNoRoom], and the engine is unharmed.
func (p *Param) Acquire(ctx context.Context) (*Lease, error) {
	e := p.engine
	l := &Lease{param: p, pins: chunk.Pins{Account: e.shards.Callers}}
	err := e.call(ctx, func() (err error) {
		if p.err != nil {
			return p.err
		}
		if l.weights, err = p.access.Lease(ctx, p.sel, &l.pins); err != nil {
			l.pins.Release()
			return err
		}
		e.leases.Add(1)
		return nil
	})
	if err != nil {
		return nil, fmt.Errorf("acquiring %q: %w", p.Name(), err)
	}
	return l, nil
}

// Len returns the number of weights.
func (l *Lease) Len() int { return l.param.Len() }

// Buffer returns the weights, in the parameter's Encoding. They must not be changed, nor used after Release.
func (l *Lease) Buffer() device.Buffer {
	if l.released.Load() {
		return device.Buffer{}
	}
	return l.weights
}

// ReadFloats copies the weights to dst, which has their length.
func (l *Lease) ReadFloats(dst []float32) error {
	if l.released.Load() {
		return fmt.Errorf("the lease of %q has been released", l.param.Name())
	}
	if err := l.param.match("the destination", len(dst)); err != nil {
		return err
	}
	return l.weights.ReadFloats(dst)
}

// Release ends the lease. Work already queued on the device may still read the weights. A second call does nothing.
func (l *Lease) Release() {
	if !l.released.Swap(true) {
		l.pins.Release()
		l.param.engine.leases.Add(-1)
	}
}
