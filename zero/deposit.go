package zero

import (
	"context"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// deposit takes in a gradient for one part: it is added to this rank's own sums, or else goes to the chunk's outbox.
func (e *Engine) deposit(ctx context.Context, p part, grad device.Buffer) error {
	if local := p.store.local; local != nil {
		return e.writeWith(ctx, p.store, &local.plane, grad, func(values view, grad device.Buffer) {
			local.add(e.on, values, p.fragment, p.span, grad)
		})
	}
	if err := e.makeRoom(ctx, p, grad.DType()); err != nil {
		return err
	}
	if err := e.writeWith(ctx, p.store, &p.store.outbox.plane, grad, func(values view, grad device.Buffer) {
		compute.Launch(e.on, compute.Convert{Dst: values.at(p.span), Src: grad})
	}); err != nil {
		return err
	}
	return e.post(ctx, p)
}

// writeWith calls write with one of a chunk's planes and a caller's values, both in the memory of the engine's device.
func (e *Engine) writeWith(ctx context.Context, s *store, into *plane, values device.Buffer, write func(view, device.Buffer)) error {
	held := e.enter(ctx, s)
	defer held.release()
	target, staged := held.write(into), held.stage(e.on, values)
	if held.err == nil {
		write(target, staged)
	}
	return e.failIf(held.err)
}
