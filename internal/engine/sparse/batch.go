package sparse

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

const (
	callRead = "a read of rows"
	callAdd  = "the sending of rows' gradients"
)

// A request is what one rank wants of the owners of some rows.
type request struct {
	tensor *engine.Tensor
	which  chunk.PlaneName
	rows   []int
}

// joins reports whether two requests travel together.
func (r request) joins(other request) bool { return r.tensor == other.tensor && r.which == other.which }

func (x Exchange) ask(ctx context.Context, post rendezvous.Request, r request) error {
	return x.Peers.Ask(ctx, post, func(w *wire.Writer) {
		w.Int(r.tensor.Index, int(r.which))
		w.Int(r.rows...)
	})
}

// ServeReads brings the rows that ranks have asked for in a round from their owners.
func (x Exchange) ServeReads(ctx context.Context, posts []rendezvous.Post) error {
	return x.serve(ctx, posts, callRead, x.read)
}

// ServeAdds takes the gradients of a round to the owners of their rows, who add them up in rank order.
func (x Exchange) ServeAdds(ctx context.Context, posts []rendezvous.Post) error {
	return x.serve(ctx, posts, callAdd, x.add)
}

// serve calls move on each batch, with its part of the buffer that this rank's request came with.
func (x Exchange) serve(ctx context.Context, posts []rendezvous.Post, call string, move func(context.Context, *batch, device.Buffer) error) error {
	requests := make([]request, len(posts))
	for rank, body := range x.Peers.Requests(posts, call) {
		requests[rank] = request{tensor: x.Shards.Tensors[body.Int()], which: chunk.PlaneName(body.Int())}
		for len(*body) > 0 {
			requests[rank].rows = append(requests[rank].rows, body.Int())
		}
	}
	for rank, first := range requests {
		if first.tensor == nil || slices.IndexFunc(requests, first.joins) < rank {
			continue
		}
		for _, b := range first.batches(requests, x.Shards.Rank) {
			if err := move(ctx, b, posts[x.Shards.Rank].Buffer.Slice(b.window.Lo*b.tensor.Row, b.window.Hi*b.tensor.Row)); err != nil {
				return err
			}
		}
	}
	return nil
}

// A batch is one rank's part in one exchange of rows. At most a slab's rows travel in it, and at most as many are
// any one rank's request, so the memory that it takes is bounded.
type batch struct {
	request                // the first of those that it serves
	window  chunk.Range    // the rows of this rank's buffer that take part; places count from its start
	asked   []chunk.RowMap // by owner: the rows of this rank's request
	served  []chunk.RowMap // by the rank that wants them: the rows that this rank owns
}

// batches lines up the rows of the requests that join r, in rank order, and cuts the line. So where it is cut has no
// effect on the order in which a row's gradients are summed.
func (r request) batches(requests []request, me int) (batches []*batch) {
	var b *batch
	var travelling int
	for asker, other := range requests {
		if !r.joins(other) {
			continue
		}
		place := 0
		for i, row := range other.rows {
			if b == nil || max(travelling, place) == r.tensor.PerChunk {
				b = &batch{request: r, asked: make([]chunk.RowMap, len(requests)), served: make([]chunk.RowMap, len(requests))}
				batches, travelling, place = append(batches, b), 0, 0
			}
			owner := r.tensor.Owner(row)
			if asker == me {
				b.asked[owner].Add(row, place)
				b.window = chunk.Range{Lo: i - place, Hi: i + 1}
			}
			if owner == me {
				b.served[asker].Add(row, place)
			}
			if place++; owner != asker {
				travelling++
			}
		}
	}
	return batches
}

// buffers returns scratch memory for the rows that travel, by peer: those that this rank asked for, and those that it serves.
func (b *batch) buffers(held *chunk.Pins, me int, dtype device.DType) (asked, served []device.Buffer) {
	all := slices.Concat(b.asked, b.served)
	all[me], all[len(b.asked)+me] = chunk.RowMap{}, chunk.RowMap{}
	buffers := make([]device.Buffer, len(all))
	if slices.ContainsFunc(all, func(m chunk.RowMap) bool { return len(m.Rows) > 0 }) {
		scratch, used := held.Scratch(chunk.Range{Hi: b.tensor.PerChunk * b.tensor.Row}, dtype), chunk.Range{}
		for i := 0; i < len(all) && held.Err == nil; i++ {
			used = chunk.Range{Hi: len(all[i].Rows) * b.tensor.Row}.Shift(used.Hi)
			buffers[i] = scratch.At(used)
		}
	}
	return buffers[:len(b.asked)], buffers[len(b.asked):]
}

// eachServed calls body on the rows that this rank serves to each rank in turn, and the buffer that they have places in.
// Its own rows never travel, and have their places in mine.
func (b *batch) eachServed(me int, mine device.Buffer, served []device.Buffer, body func(chunk.RowMap, device.Buffer) error) (err error) {
	for peer := 0; peer < len(served) && err == nil; peer++ {
		if peer == me {
			err = body(b.served[me], mine)
		} else {
			err = body(chunk.InOrder(b.served[peer].Rows), served[peer])
		}
	}
	return err
}

func (x Exchange) read(ctx context.Context, b *batch, dst device.Buffer) error {
	held, me := chunk.Pins{Account: x.Shards.Work}, x.Shards.Rank
	defer held.Release()
	asked, served := b.buffers(&held, me, b.tensor.DType(b.which))
	if held.Err == nil {
		held.Err = b.eachServed(me, dst, served, func(m chunk.RowMap, dst device.Buffer) error { return x.readOwned(ctx, b.request, m, dst) })
	}
	if err := x.Peers.Transfer(ctx, held.Err, func(peer int) (send, recv device.Buffer) { return served[peer], asked[peer] }); err != nil {
		return err
	}
	for peer, arrived := range asked {
		if arrived.Len() > 0 {
			chunk.InOrder(b.asked[peer].Places).Scatter(dst, arrived, b.tensor.Row, false)
		}
	}
	return nil
}

func (x Exchange) add(ctx context.Context, b *batch, grad device.Buffer) error {
	held, me := chunk.Pins{Account: x.Shards.Work}, x.Shards.Rank
	defer held.Release()
	grad = held.Stage(x.Shards.On, grad)
	asked, served := b.buffers(&held, me, device.Float32)
	for peer, leaving := range asked {
		if leaving.Len() > 0 {
			chunk.InOrder(b.asked[peer].Places).Gather(leaving, grad, b.tensor.Row)
		}
	}
	if err := x.Peers.Transfer(ctx, held.Err, func(peer int) (send, recv device.Buffer) { return asked[peer], served[peer] }); err != nil {
		return err
	}
	return x.Peers.FailIfAny(ctx, b.eachServed(me, grad, served, func(m chunk.RowMap, grad device.Buffer) error {
		return x.inChunks(ctx, b.tensor, m, grad, func(c *chunk.Chunk, m chunk.RowMap, grad device.Buffer, _ *chunk.Pins) error {
			return c.Rows.Write(m, grad, true)
		})
	}))
}
