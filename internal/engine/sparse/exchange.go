// Package sparse reads and adds to the rows of sparse tensors, which each belong to one rank.
//
// A rank that wants rows of others, or has gradients for them, posts a request. All ranks line the requests up in rank
// order, and cut the line into batches that are each one exchange. So the cuts bound the memory, and change no sum.
package sparse

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// An Exchange is the [engine.Access] of sparse tensors. It keeps nothing between calls.
type Exchange struct {
	Peers  *engine.Peers
	Shards *engine.Shards
}

// Cuts implements [engine.Access]. A slab has at most a chunk's rows.
func (x Exchange) Cuts(s engine.Selection) (cuts []int) {
	for lo, rows := 0, s.Span.Len()/s.Tensor.Row; lo < rows; lo += s.Tensor.PerChunk {
		cuts = append(cuts, min(lo+s.Tensor.PerChunk, rows))
	}
	return cuts
}

// eachSlab calls body on the rows of each slab, with their share of values.
func (x Exchange) eachSlab(s engine.Selection, values []float32, body func(rows []int, values []float32) error) error {
	lo := 0
	for _, hi := range x.Cuts(s) {
		if err := body(s.Slice(lo, hi).Rows(), values[lo*s.Tensor.Row:hi*s.Tensor.Row]); err != nil {
			return err
		}
		lo = hi
	}
	return nil
}

// Lease implements [engine.Access], with a copy.
func (x Exchange) Lease(ctx context.Context, s engine.Selection, held *chunk.Pins) (device.Buffer, error) {
	weights := held.Scratch(s.Span, s.Tensor.Precision).Buffer
	if held.Err != nil {
		return weights, x.Peers.CallerError(held.Err)
	}
	return weights, x.fetch(ctx, request{s.Tensor, chunk.WeightsPlane, s.Rows()}, weights)
}

// Read implements [engine.Access].
func (x Exchange) Read(ctx context.Context, s engine.Selection, which chunk.PlaneName, dst []float32) error {
	return x.eachSlab(s, dst, func(rows []int, dst []float32) error {
		return x.Shards.ReadThrough(x.Peers, dst, chunk.Range{Hi: len(dst)}, s.Tensor.DType(which), func(scratch device.Buffer) error {
			return x.fetch(ctx, request{s.Tensor, which, rows}, scratch)
		})
	})
}

// fetch fills dst, which is in the device's memory.
func (x Exchange) fetch(ctx context.Context, r request, dst device.Buffer) error {
	// An owner that went ahead could drop its gradient before the others had read it.
	if r.which != chunk.GradPlane && !slices.ContainsFunc(r.rows, func(row int) bool { return r.tensor.Owner(row) != x.Shards.Rank }) {
		return x.Peers.FailIf(x.readOwned(ctx, r, chunk.InOrder(r.rows), dst))
	}
	return x.ask(ctx, rendezvous.Request{Urgency: rendezvous.Now, Call: callRead, Buffer: dst}, r)
}

// AddGrad implements [engine.Access]. It meets the other ranks even if they own none of the rows, so that what they
// send to this rank's rows has a fixed place among its own additions.
func (x Exchange) AddGrad(ctx context.Context, s engine.Selection, grad device.Buffer) error {
	return x.ask(ctx, rendezvous.Request{Urgency: rendezvous.Next, Call: callAdd, Buffer: grad}, request{s.Tensor, chunk.GradPlane, s.Rows()})
}

// LendGrad implements [engine.Access].
func (x Exchange) LendGrad(ctx context.Context, s engine.Selection, held *chunk.Pins) (engine.Loan, error) {
	return engine.LendScratch(s, held, func(grad device.Buffer) error { return x.AddGrad(ctx, s, grad) }), nil
}

// WriteGrad implements [engine.Access].
func (x Exchange) WriteGrad(ctx context.Context, s engine.Selection, src []float32, factor float64) error {
	return x.writeOwned(ctx, s, src, factor, func(c *chunk.Chunk, m chunk.RowMap, src device.Buffer, _ *chunk.Pins) error {
		return c.Rows.Write(m, src, false)
	})
}

// WriteWeights implements [engine.Access].
func (x Exchange) WriteWeights(ctx context.Context, s engine.Selection, which chunk.PlaneName, src []float32) error {
	return x.writeOwned(ctx, s, src, 1, func(c *chunk.Chunk, m chunk.RowMap, src device.Buffer, held *chunk.Pins) error {
		for _, into := range slices.Compact([]*chunk.Plane{c.Plane(which), c.Weights}) {
			if target := held.Write(into); held.Err == nil {
				m.Scatter(target.Buffer, src, s.Tensor.Row, false)
			}
		}
		return nil
	})
}

// writeOwned calls write on the selected rows that this rank owns, with values times a factor in the device's memory.
func (x Exchange) writeOwned(ctx context.Context, s engine.Selection, values []float32, factor float64, write chunkFunc) error {
	return x.Peers.FailIfAny(ctx, x.eachSlab(s, values, func(rows []int, values []float32) error {
		var own chunk.RowMap
		for place, row := range rows {
			if s.Tensor.Owner(row) == x.Shards.Rank {
				own.Add(row, place)
			}
		}
		staging := chunk.Pins{Account: x.Shards.Work}
		defer staging.Release()
		src := staging.Stage(x.Shards.On, device.Floats(engine.Scaled(values, factor)))
		if staging.Err != nil {
			return staging.Err
		}
		return x.inChunks(ctx, s.Tensor, own, src, write)
	}))
}

// readOwned copies rows that this rank owns, of a request's plane, to their places in dst.
func (x Exchange) readOwned(ctx context.Context, r request, m chunk.RowMap, dst device.Buffer) error {
	return x.inChunks(ctx, r.tensor, m, dst, func(c *chunk.Chunk, m chunk.RowMap, dst device.Buffer, held *chunk.Pins) error {
		if r.which == chunk.GradPlane {
			return c.Rows.Read(m, dst)
		}
		if source := held.Read(c.Plane(r.which)); held.Err == nil {
			m.Gather(dst, source.Buffer, r.tensor.Row)
		}
		return nil
	})
}

// A chunkFunc works on rows of one chunk, and their places in a buffer.
type chunkFunc func(c *chunk.Chunk, m chunk.RowMap, buffer device.Buffer, held *chunk.Pins) error

// inChunks calls body on each chunk that has some of the rows, which this rank owns.
func (x Exchange) inChunks(ctx context.Context, t *engine.Tensor, m chunk.RowMap, buffer device.Buffer, body chunkFunc) error {
	for i, within := range m.Split(t.Owned(x.Shards.Rank).Lo, t.PerChunk) {
		c := t.Fragments[i].Chunk
		held := x.Shards.Pins(ctx, c)
		err := held.Err
		if err == nil {
			err = cmp.Or(body(c, within, buffer, &held), held.Err)
		}
		if held.Release(); err != nil {
			return err
		}
	}
	return nil
}
