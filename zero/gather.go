package zero

import (
	"cmp"
	"context"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A gather asks for a range of one plane of a chunk, whichever ranks hold it.
type gather struct {
	store *store
	which planeName
	span  chunk.Range
	early bool // the values are not needed yet, and so stay in flight
}

type planeName int

const (
	weightsPlane planeName = iota
	masterPlane
	gradPlane
	statePlane // the first of the rule's
)

func (s *store) plane(which planeName) *plane {
	switch which {
	case weightsPlane:
		return s.weights
	case masterPlane:
		return s.master
	case gradPlane:
		return &s.grad.plane
	default:
		return s.state[which-statePlane]
	}
}

// source pins the plane that a gather reads on this rank. Where that has no gradient, it gets zeros.
func (e *Engine) source(held *pins, g gather) view {
	s := g.store
	for i := 0; g.which == gradPlane && i < len(s.fragments); i++ {
		if f := s.fragments[i]; s.grad.state(f) == absent && f.Intersect(g.span).Len() > 0 {
			if values := held.write(&s.grad.plane); held.err == nil {
				s.grad.zeroIfAbsent(e.on, values, f)
			}
		}
	}
	return held.read(s.plane(g.which))
}

// fetch fills dst, which is in the device's memory and has the plane's type.
func (e *Engine) fetch(ctx context.Context, g gather, dst device.Buffer) error {
	if g.store.plane(g.which).span == g.store.whole {
		held := e.enter(ctx, g.store)
		defer held.release()
		source := e.source(&held, g)
		if held.err == nil {
			compute.Launch(e.on, compute.Convert{Dst: dst, Src: source.at(g.span)})
		}
		return e.failIf(held.err)
	}
	e.landing = dst
	_, err := e.wait(ctx, rendezvous.Now, callGather, func(w *wire.Writer) {
		w.Int(g.store.id, int(g.which), g.span.Lo, g.span.Hi)
		w.Bool(g.early)
	})
	return err
}

// serveGathers makes one exchange for each distinct gather, so ranks that want the same thing make an all-gather.
func (e *Engine) serveGathers(ctx context.Context, posts []rendezvous.Post) error {
	wanted := make([]gather, len(posts))
	for rank, post := range posts {
		if r := wire.Reader(post.Body); post.Service == e.id && post.Call == callGather {
			wanted[rank] = gather{e.stores[r.Int()], planeName(r.Int()), chunk.Range{Lo: r.Int(), Hi: r.Int()}, r.Bool()}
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
	if g.early {
		if err := e.land(ctx, &e.gathering); err != nil {
			return err
		}
	}
	held := e.enter(ctx, g.store)
	var source view
	own := g.span.Intersect(g.store.shard)
	if own.Len() > 0 {
		source = e.source(&held, g)
	}
	landing := view{span: g.span, buffer: e.landing}
	f, err := e.launch(ctx, g.store, held, func(peer int) (send, recv device.Buffer) {
		if wanted[peer] == g {
			send = source.at(own)
		}
		if wanted[e.group.Rank()] == g {
			recv = landing.at(g.span.Intersect(g.store.shardOf(peer)))
		}
		return send, recv
	})
	if g.early {
		e.gathering = f
		return err
	}
	return cmp.Or(err, e.land(ctx, &f))
}
