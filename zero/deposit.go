package zero

import (
	"context"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
)

// deposit takes in a gradient for one part: it is added to this rank's own sums, or else goes to the chunk's outbox.
func (e *Engine) deposit(ctx context.Context, p part, grad device.Buffer) error {
	if local := p.store.local; local != nil {
		return e.withGradient(ctx, &local.plane, p, grad, func(values view, grad device.Buffer) {
			local.add(e.on, values, p.fragment, p.span, grad)
		})
	}
	if err := e.makeRoom(ctx, p, grad.DType()); err != nil {
		return err
	}
	if err := e.withGradient(ctx, &p.store.outbox.plane, p, grad, func(values view, grad device.Buffer) {
		compute.Launch(e.on, compute.Convert{Dst: values.at(p.span), Src: grad})
	}); err != nil {
		return err
	}
	return e.post(ctx, p)
}

// withGradient calls write with a plane and a gradient, both in the memory of the engine's device.
func (e *Engine) withGradient(ctx context.Context, into *plane, p part, grad device.Buffer, write func(view, device.Buffer)) error {
	held := e.enter(ctx, p.store)
	defer held.release()
	values := held.write(into)
	if !e.on.Holds(grad) {
		if staged := held.scratch(p.span, grad.DType()).buffer; held.err == nil {
			grad, held.err = staged, device.Copy(staged, grad)
		}
	}
	if held.err == nil {
		write(values, grad)
	}
	return e.failIf(held.err)
}
