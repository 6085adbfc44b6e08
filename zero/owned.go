package zero

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// inChunks calls body on each chunk that has some of the rows, which this rank owns.
func (e *Engine) inChunks(ctx context.Context, t *tensor, p pairing, body func(*store, pairing, *pins) error) error {
	for i, within := range p.split(t.owned(e.group.Rank()).Lo, t.perChunk) {
		s := t.fragments[i].store
		held := e.enter(ctx, s)
		err := held.err
		if err == nil {
			err = cmp.Or(body(s, within, &held), held.err)
		}
		if held.release(); err != nil {
			return err
		}
	}
	return nil
}

// readOwned copies rows that this rank owns to their places in dst.
func (e *Engine) readOwned(ctx context.Context, t *tensor, which planeName, p pairing, dst device.Buffer) error {
	return e.inChunks(ctx, t, p, func(s *store, p pairing, held *pins) error {
		if which == gradPlane {
			return s.sheets.read(e.on, e.work, p, dst)
		}
		if source := held.read(s.plane(which)); held.err == nil {
			compute.Launch(e.on, p.out(dst, source.buffer, t.row))
		}
		return nil
	})
}

// addOwned adds to the gradient of rows that this rank owns.
func (e *Engine) addOwned(ctx context.Context, t *tensor, p pairing, grad device.Buffer) error {
	return e.inChunks(ctx, t, p, func(s *store, p pairing, _ *pins) error { return s.sheets.write(e.on, e.work, p, grad, true) })
}

// replaceOwned replaces the weights, those and the master, or the gradient, of the rows of p that this rank owns, with
// values times a factor. All ranks must call it together.
func (e *Engine) replaceOwned(ctx context.Context, p *Param, which planeName, values []float32, factor float64) error {
	t := p.tensor
	return e.agree(ctx, p.eachSlab(values, func(slab *Param, values []float32) error {
		var own pairing
		for place, row := range slab.rows() {
			if t.owner(row) == e.group.Rank() {
				own.add(row, place)
			}
		}
		staging := pins{account: e.work}
		defer staging.release()
		src := staging.stage(e.on, device.Floats(times(values, factor)))
		if staging.err != nil {
			return staging.err
		}
		return e.inChunks(ctx, t, own, func(s *store, own pairing, held *pins) error {
			if which == gradPlane {
				return s.sheets.write(e.on, e.work, own, src, false)
			}
			for _, into := range slices.Compact([]*plane{s.plane(which), s.weights}) {
				if target := held.write(into); held.err == nil {
					compute.Launch(e.on, own.in(target.buffer, src, t.row))
				}
			}
			return nil
		})
	}))
}
