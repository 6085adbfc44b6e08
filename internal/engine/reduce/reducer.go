// Package reduce takes each rank's dense gradients to the owners of their shards, who sum them.
//
// With one rank, and at stage 1, a gradient is added at once to the rank's own sums. Otherwise it is copied, without
// rounding, into its chunk's reduce buffer, and the ranks exchange their buffers when all are full or the pass ends.
// That is an all-to-all which moves as much as a reduce-scatter. The bytes travel as they are and our own kernel sums
// them, so every transport gives the same result, and 16-bit gradients travel without 16-bit sums.
package reduce

import (
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/engine"
)

// A Reducer owns the gradients that have not been sent, the reduction that is in flight, and what is known of the
// passes since the last step.
type Reducer struct {
	Accumulation
	peers  *engine.Peers
	shards *engine.Shards

	buffers  []buffer // by chunk
	reducing engine.Collective
}

// A buffer is the state of a chunk's reduce buffer. Nothing is summed in it: a gradient that finds its place taken has
// the buffer sent first. So each element is added to its shard in the order of the Adds and then of the ranks, wherever
// the chunks happen to end.
type buffer struct {
	contents     // its type is that of its first gradient
	filled   int // elements that have a gradient
	loans    int // that are being written in it
}

// New returns a Reducer with no gradient.
func New(peers *engine.Peers, shards *engine.Shards) *Reducer {
	return &Reducer{peers: peers, shards: shards, buffers: make([]buffer, shards.Shared)}
}

// Reducing reports whether a reduction is going on behind the caller.
func (r *Reducer) Reducing() bool { return r.reducing.Chunk != nil }

// Abandon waits for that reduction, and drops its result.
func (r *Reducer) Abandon() { r.peers.Abandon(&r.reducing) }

// Reset drops the gradient, and resets every chunk's norm state.
func (r *Reducer) Reset() {
	r.Accumulation = Accumulation{}
	r.Abandon()
	for _, c := range r.shards.Chunks {
		c.ResetGradient()
		r.dropUnsent(c)
	}
}

// dropUnsent forgets the gradients that only this rank has for a chunk.
func (r *Reducer) dropUnsent(c *chunk.Chunk) {
	if c.ReduceBuffer != nil {
		b := &r.buffers[c.ID]
		b.pieces, b.filled = b.pieces[:0], 0
		c.ReduceBuffer.Page().Discard() // unless a loan has it pinned
	} else if c.Local != c.Grad {
		c.Local.Reset()
	}
}

// AddGrad implements [engine.Access].
func (r *Reducer) AddGrad(ctx context.Context, s engine.Selection, grad device.Buffer) error {
	for _, part := range s.Parts() {
		if err := r.add(ctx, part, part.Of(grad)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Reducer) add(ctx context.Context, part engine.Part, grad device.Buffer) error {
	c := part.Chunk
	if c.Local != nil {
		return r.peers.FailIf(r.shards.WriteWith(ctx, c, c.Local.Plane, grad, func(values chunk.View, grad device.Buffer) {
			c.Local.Add(values, part.Fragment, part.Span, grad)
		}))
	}
	if err := r.makeRoom(ctx, part, grad.DType()); err != nil {
		return err
	}
	if err := r.shards.WriteWith(ctx, c, c.ReduceBuffer, grad, func(values chunk.View, grad device.Buffer) {
		compute.Launch(r.shards.On, compute.Convert{Dst: values.As(r.buffers[c.ID].dtype).At(part.Span), Src: grad})
	}); err != nil {
		return r.peers.FailIf(err)
	}
	return r.written(ctx, part)
}

// makeRoom readies a reduce buffer to take a part's gradient without rounding it.
func (r *Reducer) makeRoom(ctx context.Context, part engine.Part, dtype device.DType) error {
	b := &r.buffers[part.Chunk.ID]
	if _, free := b.pieces.find(part.Span); b.filled > 0 && (!free || b.dtype != dtype && b.dtype != device.Float32) {
		if err := r.offer(ctx, part.Chunk, true); err != nil {
			return err
		}
	}
	if r.reducing.Chunk == part.Chunk {
		if err := r.peers.FailIf(r.peers.Finish(ctx, &r.reducing)); err != nil {
			return err
		}
	}
	if b.filled == 0 && b.loans == 0 {
		b.dtype = dtype
	}
	return nil
}

// written records a gradient that is now in its reduce buffer, and offers the buffer once it is full.
func (r *Reducer) written(ctx context.Context, part engine.Part) error {
	b := &r.buffers[part.Chunk.ID]
	b.pieces.add(part.Fragment, part.Span)
	if b.filled += part.Span.Len(); b.filled < part.Chunk.Filled {
		return nil
	}
	return r.offer(ctx, part.Chunk, false)
}

// LendGrad implements [engine.Access]. Where it can, it lends the memory that AddGrad would copy to.
func (r *Reducer) LendGrad(ctx context.Context, s engine.Selection, held *chunk.Pins) (loan engine.Loan, err error) {
	switch parts := s.Parts(); {
	case len(parts) == 1 && parts[0].Chunk.ReduceBuffer != nil:
		loan, err = r.lendBuffer(ctx, parts[0], held)
	case len(parts) == 1 && parts[0].Span == parts[0].Range && !parts[0].Chunk.Local.Has(parts[0].Fragment):
		loan, err = r.lendSums(ctx, parts[0], held)
	default:
		loan = engine.LendScratch(s, held, func(grad device.Buffer) error { return r.AddGrad(ctx, s, grad) })
	}
	loan.Reserved = s.Span
	return loan, err
}

func (r *Reducer) lendBuffer(ctx context.Context, part engine.Part, held *chunk.Pins) (engine.Loan, error) {
	if err := r.makeRoom(ctx, part, device.Float32); err != nil {
		return engine.Loan{}, err
	}
	values, b := held.Write(part.Chunk.ReduceBuffer), &r.buffers[part.Chunk.ID]
	if held.Err != nil {
		return engine.Loan{}, held.Err
	}
	b.loans++
	return engine.Loan{Buffer: values.At(part.Span), Commit: func() error { return r.written(ctx, part) }, Release: func() {
		if b.loans--; b.filled == 0 { // The loan's pin may have kept the page after it was sent.
			r.dropUnsent(part.Chunk)
		}
	}}, nil
}

func (r *Reducer) lendSums(ctx context.Context, part engine.Part, held *chunk.Pins) (engine.Loan, error) {
	if err := r.shards.FinishUpdate(ctx, part.Chunk); err != nil {
		return engine.Loan{}, r.peers.FailIf(err)
	}
	values := held.Write(part.Chunk.Local.Plane)
	if held.Err != nil {
		return engine.Loan{}, held.Err
	}
	return engine.Loan{Buffer: values.At(part.Span), Commit: func() error {
		part.Chunk.Local.Replace(values, part.Fragment)
		return nil
	}}, nil
}

// WriteGrad implements [engine.Access].
func (r *Reducer) WriteGrad(ctx context.Context, s engine.Selection, src []float32, factor float64) (err error) {
	for _, part := range s.Parts() {
		if own, grad := part.InShard(src); err == nil && own.Len() > 0 {
			held := r.shards.Pins(ctx, part.Chunk)
			values := held.Write(part.Chunk.Grad.Plane)
			if err = held.Err; err == nil {
				err = part.Chunk.Grad.Edit(values, part.Fragment).At(own).WriteFloats(engine.Scaled(grad, factor))
			}
			held.Release()
		}
	}
	return r.peers.FailIfAny(ctx, err)
}
