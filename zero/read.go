package zero

import (
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// read copies one of p's planes to the host, a chunk at a time.
func (p *Param) read(ctx context.Context, which planeName, dst []float32) error {
	e := p.engine
	if p.tensor.Kind == Sparse {
		return p.eachSlab(dst, func(slab *Param, dst []float32) error {
			return e.readThrough(dst, p.tensor.dtype(which), func(landing device.Buffer) error { return e.fetchRows(ctx, slab, which, landing) })
		})
	}
	for _, part := range p.parts {
		if err := e.readPart(ctx, gather{store: part.store, which: which, span: part.span}, dst[part.within.Lo:part.within.Hi]); err != nil {
			return err
		}
	}
	return nil
}

// readPart copies a range of a dense chunk's plane to the host: from where it lies, if this rank has all of the plane.
func (e *Engine) readPart(ctx context.Context, g gather, dst []float32) error {
	held := e.enter(ctx, g.store) // first: there may be no room for an update beside the scratch memory
	defer held.release()
	p := g.store.plane(g.which)
	if p.span != g.store.whole && held.err == nil {
		return e.readThrough(dst, p.dtype, func(landing device.Buffer) error { return e.fetch(ctx, g, landing) })
	}
	if g.which != gradPlane {
		held.near(offload.Read, []*plane{p})
	}
	values := e.source(&held, g)
	if held.err == nil {
		held.err = values.at(g.span).ReadFloats(dst)
	}
	return e.failIf(held.err)
}

// readThrough copies to dst what fetch leaves in scratch memory.
func (e *Engine) readThrough(dst []float32, dtype device.DType, fetch func(landing device.Buffer) error) error {
	held := pins{account: e.work}
	defer held.release()
	landing := held.scratch(chunk.Range{Hi: len(dst)}, dtype).buffer
	if held.err != nil {
		return e.failIf(held.err)
	}
	if err := fetch(landing); err != nil {
		return err
	}
	return e.failIf(landing.ReadFloats(dst))
}
