package zero

import (
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
)

// read copies one of p's planes to the host, a chunk at a time.
func (p *Param) read(ctx context.Context, which planeName, dst []float32) error {
	e, dtype := p.engine, p.tensor.dtype(which)
	if p.tensor.Kind == Sparse {
		return p.eachSlab(dst, func(slab *Param, dst []float32) error {
			return e.readThrough(dst, dtype, func(landing device.Buffer) error { return e.fetchRows(ctx, slab, which, landing) })
		})
	}
	for _, part := range p.parts() {
		fetch := func(landing device.Buffer) error {
			return e.fetch(ctx, gather{store: part.store, which: which, span: part.span}, landing)
		}
		if err := e.failIf(e.catchUp(ctx, part.store)); err != nil { // first: there may be no room for it beside the scratch memory
			return err
		}
		if err := e.readThrough(dst[part.within.Lo:part.within.Hi], dtype, fetch); err != nil {
			return err
		}
	}
	return nil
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
