package zero

import (
	"cmp"
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/chunk"
)

// HasGrad reports whether any rank has given p's parameter a gradient, by WriteGrad or in a pass that has ended.
func (p *Param) HasGrad() bool {
	return locked(p.engine, func() bool { return p.err == nil && p.engine.reducer.Given.Has(p.sel.Tensor.Index) })
}

// ReadGrad copies p's gradient, as Step would see it now, to dst: averaged, unscaled and not yet clipped.
// Where there is none it gives zeros. It is collective.
func (p *Param) ReadGrad(ctx context.Context, dst []float32) error { return p.readGrad(ctx, dst, true) }

// ReadGradAlone is ReadGrad for one rank by itself, as in logging. The caller must see to it that no other rank calls
// [Engine.ZeroGrad] before it returns. At stage 1, between a pass and its step, it is collective all the same.
func (p *Param) ReadGradAlone(ctx context.Context, dst []float32) error {
	return p.readGrad(ctx, dst, false)
}

func (p *Param) readGrad(ctx context.Context, dst []float32, together bool) error {
	e := p.engine
	return e.call(ctx, func() error {
		refusal := cmp.Or(p.trainable(), p.match("the destination", len(dst)))
		if together || e.reducer.Unsent {
			refusal = e.meetOverGradient(ctx, "ReadGrad", p.describe(), refusal)
		}
		if err := cmp.Or(refusal, e.reducer.Incomplete(), e.peers.Life.BetweenPasses()); err != nil {
			return err
		}
		if err := p.read(ctx, chunk.GradPlane, dst); err != nil {
			return err
		}
		divisor := e.divisor()
		for i, sum := range dst {
			dst[i] = float32(float64(sum)/divisor) + 0 // the sum turns the negative zeros of an absent gradient into plain ones
		}
		return nil
	})
}

// WriteGrad replaces p's gradient with src, in the terms of ReadGrad. Later passes add to it: it stands for a mean,
// or after passes that called Count, for a sum over their samples. It is collective: every rank passes the same values.
// Each row of a sparse parameter that it writes then has a gradient, even one of zeros.
func (p *Param) WriteGrad(ctx context.Context, src []float32) error {
	e := p.engine
	return e.call(ctx, func() error {
		if err := e.meetOverGradient(ctx, "WriteGrad", p.describe(src), cmp.Or(p.trainable(), p.match("the source", len(src)))); err != nil {
			return err
		}
		e.reducer.Written(p.sel.Tensor)
		return p.access.WriteGrad(ctx, p.sel, src, e.divisor())
	})
}

// ZeroGrad drops the gradient of one whole parameter, which a step then leaves alone unless it is given another.
// Unlike [Engine.ZeroGrad], it is collective.
func (p *Param) ZeroGrad(ctx context.Context) error {
	e, t := p.engine, p.sel.Tensor
	return e.call(ctx, func() error {
		refusal := p.trainable()
		if refusal == nil && (p.sel.Picks != nil || p.Len() != t.Len) {
			refusal = fmt.Errorf("the gradient of %q can only be dropped whole: WriteGrad can zero some rows", p.Name())
		}
		if err := e.meetOverGradient(ctx, "ZeroGrad", p.describe(), refusal); err != nil {
			return err
		}
		e.reducer.Given.Remove(t.Index)
		for _, f := range t.Fragments {
			f.DropGradient()
		}
		return nil
	})
}
