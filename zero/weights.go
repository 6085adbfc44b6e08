package zero

import (
	"cmp"
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// ReadWeights copies p's weights, as the model sees them, to dst, which has its length. Like Acquire, it may be called
// by one rank alone, but it takes none of the room that leases do.
func (p *Param) ReadWeights(ctx context.Context, dst []float32) error {
	return p.engine.call(ctx, func() error { return p.read(ctx, chunk.WeightsPlane, dst) })
}

// WriteWeights replaces the weights that the model sees with src, rounded to p's Encoding. The master follows only at
// the weight's next update, and only if the weight is not its rounding by then. So changing 16-bit weights and writing
// the old ones back loses nothing. It is collective, like [Param.WriteMaster].
func (p *Param) WriteWeights(ctx context.Context, src []float32) error {
	return p.write(ctx, "WriteWeights", chunk.WeightsPlane, src)
}

// ReadMaster copies p's master weights to dst, which has its length. A frozen parameter gives its weights, and so does
// an element whose weight has been changed. Like Acquire, it may be called by one rank alone.
func (p *Param) ReadMaster(ctx context.Context, dst []float32) error {
	return p.engine.call(ctx, func() error {
		if err := p.read(ctx, chunk.MasterPlane, dst); err != nil || !p.sel.Tensor.MasterMayLag() {
			return err
		}
		for _, slab := range p.Slabs() {
			values, weights := make([]float32, slab.Len()), device.Halves(p.DType(), make([]uint16, slab.Len()))
			if err := cmp.Or(slab.read(ctx, chunk.WeightsPlane, values), weights.WriteFloats(values)); err != nil {
				return err
			}
			compute.Follow{Master: device.Floats(dst[:slab.Len()]), Weights: weights}.Run()
			dst = dst[slab.Len():]
		}
		return nil
	})
}

// WriteMaster replaces p's master weights, and the weights that the model sees. It leaves the gradient and the optimizer's
// state alone. It is collective: every rank passes the same values, and none may hold a lease.
func (p *Param) WriteMaster(ctx context.Context, src []float32) error {
	return p.write(ctx, "WriteMaster", chunk.MasterPlane, src)
}

func (p *Param) read(ctx context.Context, which chunk.PlaneName, dst []float32) error {
	if err := p.match("the destination", len(dst)); err != nil {
		return err
	}
	return p.access.Read(ctx, p.sel, which, dst)
}

// write replaces p's weights and, if that is the plane named, its master.
func (p *Param) write(ctx context.Context, call string, which chunk.PlaneName, src []float32) error {
	e, t := p.engine, p.sel.Tensor
	return e.call(ctx, func() error {
		if err := e.meet(ctx, call, p.describe(src), cmp.Or(p.match("the source", len(src)), e.unleased(), e.restored())); err != nil {
			return err
		}
		t.Version.Add(1)
		t.Edited = t.Edited || which == chunk.WeightsPlane
		return p.access.WriteWeights(ctx, p.sel, which, src)
	})
}

// SetBuffer replaces this rank's values of a [Buffer] with others, of any floating type and on any device. It does not
// communicate, and may be called during a pass. A lease that is held may or may not show the new values.
func (p *Param) SetBuffer(ctx context.Context, values device.Buffer) error {
	e := p.engine
	return e.call(ctx, func() error {
		if err := p.matchFloats("the source", values); err != nil {
			return err
		}
		if p.sel.Tensor.Kind != chunk.Replicated {
			return fmt.Errorf("%q is not a buffer: replace its weights with WriteMaster", p.Name())
		}
		for _, part := range p.sel.Parts() {
			if err := e.shards.WriteWith(ctx, part.Chunk, part.Chunk.Weights, part.Of(values), func(weights chunk.View, values device.Buffer) {
				compute.Launch(e.shards.On, compute.Convert{Dst: weights.At(part.Span), Src: values})
			}); err != nil {
				return e.peers.FailIf(err)
			}
		}
		return nil
	})
}
