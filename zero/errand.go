package zero

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// fetchRows fills dst, which is in the device's memory, with one plane of some rows of a sparse parameter.
func (e *Engine) fetchRows(ctx context.Context, p *Param, which planeName, dst device.Buffer) error {
	t, rows := p.tensor, p.rows()
	// An owner that went ahead could drop its gradient before the others had read it.
	if which != gradPlane && !slices.ContainsFunc(rows, func(row int) bool { return t.owner(row) != e.group.Rank() }) {
		return e.failIf(e.readOwned(ctx, t, which, inOrder(rows), dst))
	}
	return e.askForRows(ctx, rendezvous.Now, callFetchRows, errand{t, which, rows}, dst)
}

// sendRows adds a gradient to some rows of a sparse parameter. It meets the other ranks even if they own none of them,
// so that what they send to this rank's rows has a fixed place among its own additions.
func (e *Engine) sendRows(ctx context.Context, p *Param, grad device.Buffer) error {
	return e.askForRows(ctx, rendezvous.Next, callSendRows, errand{p.tensor, gradPlane, p.rows()}, grad)
}

// An errand is what one rank wants of the owners of some rows.
type errand struct {
	tensor *tensor
	which  planeName
	rows   []int
}

func (e *Engine) askForRows(ctx context.Context, urgency rendezvous.Urgency, call string, mine errand, buffer device.Buffer) error {
	e.landing = buffer
	_, err := e.wait(ctx, urgency, call, func(w *wire.Writer) {
		w.Int(mine.tensor.index, int(mine.which))
		w.Int(mine.rows...)
	})
	return err
}

// serveErrands carries out the errands of one call. Those for one plane of one tensor travel together.
func (e *Engine) serveErrands(ctx context.Context, posts []rendezvous.Post, call string, carry func(context.Context, *convoy) error) error {
	errands := make([]errand, len(posts))
	for rank, post := range posts {
		if r := wire.Reader(post.Body); post.Service == e.id && post.Call == call {
			errands[rank] = errand{tensor: e.tensors[r.Int()], which: planeName(r.Int())}
			for len(r) > 0 {
				errands[rank].rows = append(errands[rank].rows, r.Int())
			}
		}
	}
	for rank, first := range errands {
		if first.tensor == nil || slices.IndexFunc(errands, first.joins) < rank {
			continue
		}
		for _, c := range first.convoys(errands, e.group.Rank()) {
			if err := carry(ctx, c); err != nil {
				return err
			}
		}
	}
	return nil
}

func (a errand) joins(b errand) bool { return a.tensor == b.tensor && a.which == b.which }
