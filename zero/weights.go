package zero

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/offload"
)

// ReadWeights copies p's weights, as the model sees them, to dst, which has its length. Like Acquire, it may be called
// by one rank alone, but it takes none of the room that leases do.
func (p *Param) ReadWeights(ctx context.Context, dst []float32) error {
	return p.engine.call(ctx, func() error {
		if err := p.match("the destination", len(dst)); err != nil {
			return err
		}
		return p.read(ctx, weightsPlane, dst)
	})
}

// WriteWeights replaces the weights that the model sees with src, rounded to p's precision. The master follows only at
// the weight's next update, and only if the weight is not its rounding by then. So perturbing 16-bit weights and writing
// the old ones back, as SAM, AWP and FGM do, loses nothing. It is collective, like [Param.WriteMaster].
func (p *Param) WriteWeights(ctx context.Context, src []float32) error {
	return p.write(ctx, "WriteWeights", weightsPlane, src)
}

// ReadMaster copies p's master weights to dst, which has its length. A frozen parameter gives its weights, and so does
// an element whose weight has been changed. Like Acquire, it may be called by one rank alone.
func (p *Param) ReadMaster(ctx context.Context, dst []float32) error {
	return p.engine.call(ctx, func() error {
		if err := p.match("the destination", len(dst)); err != nil {
			return err
		}
		if err := p.read(ctx, masterPlane, dst); err != nil || !p.tensor.masterMayLag() {
			return err
		}
		return p.eachSlab(dst, func(slab *Param, master []float32) error {
			values, weights := make([]float32, slab.Len()), device.Halves(p.DType(), make([]uint16, slab.Len()))
			err := cmp.Or(slab.read(ctx, weightsPlane, values), weights.WriteFloats(values))
			compute.Follow{Master: device.Floats(master), Weights: weights}.Run()
			return err
		})
	})
}

// WriteMaster replaces p's master weights, and the weights that the model sees. It leaves the gradient and the optimizer's
// state alone. It is collective: every rank passes the same values, and none may hold a lease.
func (p *Param) WriteMaster(ctx context.Context, src []float32) error {
	return p.write(ctx, "WriteMaster", masterPlane, src)
}

// write replaces p's weights and, if that is the plane named, its master.
func (p *Param) write(ctx context.Context, call string, which planeName, src []float32) error {
	e, t := p.engine, p.tensor
	return e.call(ctx, func() error {
		if err := e.meet(ctx, call, p.describe(src), cmp.Or(p.match("the source", len(src)), e.unleased())); err != nil {
			return err
		}
		t.version.Add(1)
		t.edited = t.edited || which == weightsPlane
		if t.Kind == Sparse {
			return e.replaceOwned(ctx, p, which, src, 1)
		}
		for _, part := range p.parts {
			e.forgetGathered(part.store)
			if err := e.shareWeights(ctx, part.store, part.span, e.writeShard(ctx, part, which, src)); err != nil {
				return err
			}
		}
		return nil
	})
}

func (e *Engine) writeShard(ctx context.Context, p part, which planeName, src []float32) error {
	own, values := p.own(src)
	if which == masterPlane {
		return e.changeShard(ctx, p.store, func(master, weights view) error {
			defer p.store.cast(master, weights, own)
			return master.at(own).WriteFloats(values)
		})
	}
	held := e.enter(ctx, p.store)
	defer held.release()
	if weights := held.inPlace(p.store.weights, offload.Write); held.err == nil {
		return weights.at(own).WriteFloats(values)
	}
	return held.err
}

// masterMayLag reports whether some of a tensor's 16-bit weights may not be their master's rounding.
func (t *tensor) masterMayLag() bool {
	return (t.edited || t.lent()) && !t.Frozen && t.Precision != device.Float32
}

// currentMaster pins this rank's shard of a chunk's master, or a copy of it that has followed the weights.
func (e *Engine) currentMaster(held *pins, s *store) view {
	if !slices.ContainsFunc(s.fragments, func(f *fragment) bool { return f.tensor.masterMayLag() }) {
		return held.inPlace(s.master, offload.Read)
	}
	master, weights, current := held.read(s.master), held.read(s.weights), held.scratch(s.shard, device.Float32)
	for _, f := range s.fragments {
		if own := f.Intersect(s.shard); own.Len() > 0 && held.err == nil {
			compute.Launch(e.on, compute.Convert{Dst: current.at(own), Src: master.at(own)})
			compute.Launch(e.on, compute.Follow{Master: current.at(own), Weights: weights.at(own)})
		}
	}
	return current
}
