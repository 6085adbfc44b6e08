package zero

import (
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
	"github.com/zeroshard/zeroshard/internal/rendezvous"
	"github.com/zeroshard/zeroshard/internal/wire"
)

// A gather asks for a range of one plane of a chunk, whichever ranks hold it.
type gather struct {
	store *store
	which planeName
	span  chunk.Range
}

type planeName int

const (
	weightsPlane planeName = iota
	masterPlane
	gradPlane
)

func (s *store) plane(which planeName) *plane {
	switch which {
	case masterPlane:
		return s.master
	case gradPlane:
		return &s.grad.plane
	default:
		return s.weights
	}
}

// fetch fills dst, which is in the device's memory and has the plane's type.
func (e *Engine) fetch(ctx context.Context, g gather, dst device.Buffer) error {
	if g.store.plane(g.which).span == g.store.whole {
		held := e.enter(ctx, g.store)
		defer held.release()
		source := held.read(g.store.plane(g.which))
		if held.err == nil {
			compute.Launch(e.on, compute.Convert{Dst: dst, Src: source.at(g.span)})
		}
		return e.failIf(held.err)
	}
	e.landing = dst
	_, err := e.wait(ctx, rendezvous.Now, callGather, func(w *wire.Writer) {
		w.Int(g.store.id, int(g.which), g.span.Lo, g.span.Hi)
	})
	return err
}

// serveGathers makes one exchange for each distinct gather, so ranks that want the same thing make an all-gather.
func (e *Engine) serveGathers(ctx context.Context, posts []rendezvous.Post) error {
	wanted := make([]gather, len(posts))
	for rank, post := range posts {
		if r := wire.Reader(post.Body); post.Service == e.id && post.Call == callGather {
			wanted[rank] = gather{e.stores[r.Int()], planeName(r.Int()), chunk.Range{Lo: r.Int(), Hi: r.Int()}}
		}
	}
	for rank, g := range wanted {
		if g.store != nil && slices.Index(wanted, g) == rank {
			if err := e.serveGather(ctx, g, wanted); err != nil {
				return err
			}
		}
	}
	return nil
}

func (e *Engine) serveGather(ctx context.Context, g gather, wanted []gather) error {
	held := e.enter(ctx, g.store)
	defer held.release()
	var source view
	own := g.span.Intersect(g.store.shard)
	if own.Len() > 0 {
		source = held.read(g.store.plane(g.which))
	}
	landing := view{g.span, e.landing}
	return e.exchange(ctx, held.err, func(peer int) (send, recv device.Buffer) {
		if wanted[peer] == g {
			send = source.at(own)
		}
		if wanted[e.group.Rank()] == g {
			recv = landing.at(g.span.Intersect(g.store.shardOf(peer)))
		}
		return send, recv
	})
}

// gathered is a chunk's whole weights, kept for the next parameters in it.
type gathered struct {
	store   *store
	weights *plane
	pins    *pins
}

// window is the number of gathered chunks that stage 3 keeps: the current one of each dense class, and one more for a
// layer that straddles two. Keeping more would trade away the memory that the stage is for.
func (l *layout) window() int {
	chunks := 1
	for _, c := range l.classes {
		if c.kind == Dense {
			chunks++
		}
	}
	return min(chunks, len(l.stores))
}

// wholeWeights returns a plane with all of a chunk's weights.
func (e *Engine) wholeWeights(ctx context.Context, s *store) (*plane, error) {
	if s.weights.span == s.whole {
		return s.weights, e.failIf(e.catchUp(ctx, s))
	}
	if i := e.findGathered(s); i >= 0 {
		g := e.gathered[i]
		e.gathered = append(slices.Delete(e.gathered, i, i+1), g)
		return g.weights, nil
	}
	if len(e.gathered) == e.window() {
		e.forgetGathered(e.gathered[0].store)
	}
	g := gathered{s, newPlane(e.work, s.whole, s.precision), &pins{account: e.work}}
	e.gathered = append(e.gathered, g)
	landing := g.pins.write(g.weights)
	err := e.failIf(g.pins.err)
	if err == nil {
		err = e.fetch(ctx, gather{s, weightsPlane, s.whole}, landing.buffer)
	}
	if err != nil {
		e.forgetGathered(s)
	}
	return g.weights, err
}

// forgetGathered drops a chunk's gathered weights, if they are kept. Leases on them stay valid.
func (e *Engine) forgetGathered(s *store) {
	if i := e.findGathered(s); i >= 0 {
		e.gathered[i].weights.page.Free()
		e.gathered[i].pins.release()
		e.gathered = slices.Delete(e.gathered, i, i+1)
	}
}

func (e *Engine) findGathered(s *store) int {
	return slices.IndexFunc(e.gathered, func(g gathered) bool { return g.store == s })
}
