package zero

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// A Lease keeps a parameter's weights in the device's memory, to be read. It counts against the budget, and Step
// refuses to run while one is held.
type Lease struct {
	param    *Param
	pins     pins
	weights  device.Buffer
	released atomic.Bool
}

// Acquire leases p's weights, gathering them from other ranks if need be. If they do not fit in the budget beside
// what is already leased, the error wraps [offload.ErrNoRoom], and the engine is unharmed.
func (p *Param) Acquire(ctx context.Context) (*Lease, error) {
	e := p.engine
	l := &Lease{param: p, pins: pins{account: e.callers}}
	err := e.call(ctx, func() (err error) {
		if l.weights, err = e.lease(ctx, p, &l.pins); err != nil {
			l.pins.release()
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

// lease returns a view of the chunk that p lies in, or else a copy of p alone.
func (e *Engine) lease(ctx context.Context, p *Param, held *pins) (device.Buffer, error) {
	if p.err != nil {
		return device.Buffer{}, p.err
	}
	parts := p.parts
	if len(parts) == 1 && !e.fewRemoteRows(parts[0]) {
		whole, err := e.wholeWeights(ctx, parts[0].store)
		if err != nil {
			return device.Buffer{}, err
		}
		weights := held.read(whole)
		if held.err != nil {
			return device.Buffer{}, e.refuse(held.err)
		}
		return weights.at(parts[0].span), nil
	}
	joined := held.scratch(p.span, p.DType()).buffer
	if held.err != nil {
		return device.Buffer{}, e.refuse(held.err)
	}
	if p.tensor.Kind == Sparse {
		return joined, e.fetchRows(ctx, p, weightsPlane, joined)
	}
	for _, part := range parts {
		if err := e.fetch(ctx, gather{store: part.store, which: weightsPlane, span: part.span}, part.of(joined)); err != nil {
			return device.Buffer{}, err
		}
	}
	return joined, nil
}

// fewRemoteRows reports whether a part is a small share of its fragment, in a chunk that would have to be gathered.
// Such a lookup, as in an embedding, says nothing of what will be wanted next.
func (e *Engine) fewRemoteRows(p part) bool {
	const share = 8
	s := p.store
	return p.span.Len()*share <= p.Len() && s.weights.span != s.whole && e.findGathered(s) < 0
}

// refuse returns the error of a pin made for the caller. Lack of room is the caller's to mend; anything else is fatal.
func (e *Engine) refuse(err error) error {
	if errors.Is(err, offload.ErrNoRoom) {
		return fmt.Errorf("%w; hold fewer leases, work by rows, or raise the budget", err)
	}
	return e.failIf(err)
}

// Len returns the number of weights.
func (l *Lease) Len() int { return l.param.Len() }

// Buffer returns the weights, in the parameter's precision. They must not be changed, nor used after Release.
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
		l.pins.release()
		l.param.engine.leases.Add(-1)
	}
}
