package zero

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A convoy is one rank's part in one exchange of rows. At most a slab's rows travel in it, and at most as many are
// any one rank's errand, so the memory that it takes is bounded.
type convoy struct {
	tensor *tensor
	which  planeName
	window chunk.Range // the rows of this rank's buffer that take part; places count from its start
	asked  []pairing   // by owner: the rows of this rank's errand
	served []pairing   // by the rank that wants them: the rows that this rank owns
}

// convoys lines up the rows of the errands that join a, in rank order, and cuts the line. So where it is cut has no
// effect on the order in which a row's gradients are summed.
func (a errand) convoys(errands []errand, me int) (convoys []*convoy) {
	t := a.tensor
	var c *convoy
	var travelling int
	for asker, other := range errands {
		if !a.joins(other) {
			continue
		}
		place := 0
		for i, row := range other.rows {
			if c == nil || max(travelling, place) == t.perChunk {
				c = &convoy{tensor: t, which: a.which, asked: make([]pairing, len(errands)), served: make([]pairing, len(errands))}
				convoys, travelling, place = append(convoys, c), 0, 0
			}
			owner := t.owner(row)
			if asker == me {
				c.asked[owner].add(row, place)
				c.window = chunk.Range{Lo: i - place, Hi: i + 1}
			}
			if owner == me {
				c.served[asker].add(row, place)
			}
			if place++; owner != asker {
				travelling++
			}
		}
	}
	return convoys
}

// berths returns scratch memory for the rows that travel, by peer: those that this rank asked for, and those that it serves.
func (c *convoy) berths(held *pins, me int, dtype device.DType) (asked, served []device.Buffer) {
	all := slices.Concat(c.asked, c.served)
	all[me], all[len(c.asked)+me] = pairing{}, pairing{}
	berths := make([]device.Buffer, len(all))
	if !slices.ContainsFunc(all, func(p pairing) bool { return len(p.rows) > 0 }) {
		return berths[:len(c.asked)], berths[len(c.asked):]
	}
	room, used := held.scratch(chunk.Range{Hi: c.tensor.perChunk * c.tensor.row}, dtype), chunk.Range{}
	for i := 0; i < len(all) && held.err == nil; i++ {
		used = chunk.Range{Hi: len(all[i].rows) * c.tensor.row}.Shift(used.Hi)
		berths[i] = room.at(used)
	}
	return berths[:len(c.asked)], berths[len(c.asked):]
}

// part returns the convoy's window of the buffer that this rank's errand came with.
func (c *convoy) part(buffer device.Buffer) device.Buffer {
	return buffer.Slice(c.window.Lo*c.tensor.row, c.window.Hi*c.tensor.row)
}

// carryOut brings rows from their owners.
func (e *Engine) carryOut(ctx context.Context, c *convoy) error {
	held := pins{account: e.work}
	defer held.release()
	t, me, dst := c.tensor, e.group.Rank(), c.part(e.landing)
	asked, served := c.berths(&held, me, t.dtype(c.which))
	err := held.err
	for peer := 0; peer < len(served) && err == nil; peer++ {
		if peer == me {
			err = e.readOwned(ctx, t, c.which, c.served[me], dst)
		} else {
			err = e.readOwned(ctx, t, c.which, inOrder(c.served[peer].rows), served[peer])
		}
	}
	if err := e.exchange(ctx, err, func(peer int) (send, recv device.Buffer) { return served[peer], asked[peer] }); err != nil {
		return err
	}
	for peer, berth := range asked {
		if berth.Len() > 0 {
			compute.Launch(e.on, inOrder(c.asked[peer].places).in(dst, berth, t.row))
		}
	}
	return nil
}

// carryIn takes gradients to the owners of their rows, who add them up in rank order.
func (e *Engine) carryIn(ctx context.Context, c *convoy) error {
	held := pins{account: e.work}
	defer held.release()
	t, me := c.tensor, e.group.Rank()
	grad := held.stage(e.on, c.part(e.landing))
	asked, served := c.berths(&held, me, device.Float32)
	for peer, berth := range asked {
		if berth.Len() > 0 {
			compute.Launch(e.on, inOrder(c.asked[peer].places).out(berth, grad, t.row))
		}
	}
	err := e.exchange(ctx, held.err, func(peer int) (send, recv device.Buffer) { return asked[peer], served[peer] })
	if err != nil {
		return err
	}
	for peer := 0; peer < len(served) && err == nil; peer++ {
		if peer == me {
			err = e.addOwned(ctx, t, c.served[me], grad)
		} else {
			err = e.addOwned(ctx, t, inOrder(c.served[peer].rows), served[peer])
		}
	}
	return e.agree(ctx, err)
}
