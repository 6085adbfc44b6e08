package zero

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// SetBuffer replaces this rank's values of a [Buffer] with others, of any floating type and on any device. It does not
// communicate, and may be called during a pass. A lease that is held may or may not show the new values.
func (p *Param) SetBuffer(ctx context.Context, values device.Buffer) error {
	e := p.engine
	return e.call(ctx, func() error {
		if err := p.matchFloats("the source", values); err != nil {
			return err
		}
		if p.tensor.Kind != Buffer {
			return fmt.Errorf("%q is not a buffer: replace its weights with WriteMaster", p.Name())
		}
		for _, part := range p.parts {
			if err := e.writeWith(ctx, part.store, part.store.weights, part.of(values), func(weights view, values device.Buffer) {
				compute.Launch(e.on, compute.Convert{Dst: weights.at(part.span), Src: values})
			}); err != nil {
				return err
			}
		}
		return nil
	})
}

// shareBuffers gives all ranks, which must call it together, the buffers of rank 0.
func (e *Engine) shareBuffers(ctx context.Context) error {
	for _, s := range e.stores {
		if s.kind == Buffer && e.ranks > 1 {
			if err := e.shareBuffer(ctx, s); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Engine) shareBuffer(ctx context.Context, s *store) error {
	held := e.enter(ctx, s)
	defer held.release()
	values, leads := held.write(s.weights).buffer, e.group.Rank() == 0
	return e.exchange(ctx, held.err, func(peer int) (send, recv device.Buffer) {
		switch {
		case leads && peer != 0:
			send = values
		case !leads && peer == 0:
			recv = values
		}
		return send, recv
	})
}
