package zero

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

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
		if together || e.gradient.unsent {
			refusal = e.meetOverGradient(ctx, "ReadGrad", p.describe(), refusal)
		}
		if err := cmp.Or(refusal, e.gradient.refusal(), e.betweenPasses()); err != nil {
			return err
		}
		if err := p.read(ctx, gradPlane, dst); err != nil {
			return err
		}
		divisor := e.divisor()
		for i, sum := range dst {
			dst[i] = float32(float64(sum)/divisor) + 0 // the sum turns the ledger's negative zeros into plain ones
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
		refusal := cmp.Or(p.trainable(), p.match("the source", len(src)))
		if err := e.meetOverGradient(ctx, "WriteGrad", p.describe(src), refusal); err != nil {
			return err
		}
		e.gradient.begun, e.gradient.unsaved, e.gradient.means = true, true, e.gradient.count == 0
		e.gradient.given.add(p.tensor)
		divisor := e.divisor()
		if p.tensor.Kind == Sparse {
			return e.replaceOwned(ctx, p, gradPlane, src, divisor)
		}
		return p.inGradShards(ctx, func(part part, values view) error {
			own, grad := part.own(src)
			return part.store.grad.edit(e.on, values, part.fragment).at(own).WriteFloats(times(grad, divisor))
		})
	})
}

func times(values []float32, factor float64) []float32 {
	products := make([]float32, len(values))
	for i, v := range values {
		products[i] = float32(float64(v) * factor)
	}
	return products
}

// inGradShards calls edit on each part of p that reaches into this rank's shards. All ranks must call it together.
func (p *Param) inGradShards(ctx context.Context, edit func(part, view) error) error {
	var err error
	for _, part := range p.parts {
		if err == nil && part.span.Intersect(part.store.shard).Len() > 0 {
			held := p.engine.enter(ctx, part.store)
			values := held.write(&part.store.grad.plane)
			if err = held.err; err == nil {
				err = edit(part, values)
			}
			held.release()
		}
	}
	return p.engine.agree(ctx, err)
}

// describe returns the terms of a collective call on p with the given values.
func (p *Param) describe(values ...[]float32) string {
	terms := fmt.Sprintf("elements %d to %d of %q", p.span.Lo, p.span.Hi, p.Name())
	if p.picks != nil {
		var rows wire.Writer
		rows.Int(p.rows()...)
		terms += fmt.Sprintf(" in picked rows of checksum %08x", crc32.ChecksumIEEE(rows))
	}
	if len(values) > 0 {
		var sum uint32
		for _, list := range values {
			data, _ := device.Floats(list).HostBytes()
			sum = crc32.Update(sum, crc32.IEEETable, data)
		}
		terms += fmt.Sprintf(" with values of checksum %08x", sum)
	}
	return terms
}
