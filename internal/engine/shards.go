package engine

import (
	"cmp"
	"context"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// Shards are this rank's chunks, in a pool.
type Shards struct {
	*Layout
	Pool    *offload.Pool
	On      device.Device
	Work    *offload.Account // owns the pages, and pins them for the engine's own work
	Callers *offload.Account // pins them for leases and loans
}

// Open tells the pool what a layout needs. It takes no memory yet.
func Open(l *Layout, pool *offload.Pool) *Shards {
	work, callers := l.Needs()
	s := &Shards{l, pool, pool.Device(), pool.Open(work), pool.Open(callers)}
	for _, c := range l.Chunks {
		c.Open(s.Work)
	}
	return s
}

// Close gives up all memory but that of the caller's leases and loans.
func (s *Shards) Close() {
	s.Work.Close()
	s.Callers.Close()
}

// Pins starts the engine's own work on a chunk, which first runs any update that is queued.
func (s *Shards) Pins(ctx context.Context, c *chunk.Chunk) chunk.Pins {
	return chunk.Pins{Account: s.Work, Err: s.FinishUpdate(ctx, c)}
}

// FinishUpdate runs a chunk's queued update, if it has one. It comes before any other use of the chunk's planes.
func (s *Shards) FinishUpdate(ctx context.Context, c *chunk.Chunk) error {
	if c.State() != chunk.UpdateQueued {
		return nil
	}
	s.ExpectUpdates(c.ID)
	return c.RunUpdate(ctx)
}

// FinishUpdates runs all that are queued.
func (s *Shards) FinishUpdates(ctx context.Context) error {
	for _, c := range s.Chunks {
		if err := cmp.Or(s.FinishUpdate(ctx, c), context.Cause(ctx)); err != nil {
			return err
		}
	}
	return nil
}

// ExpectUpdates is Expect for the queued updates alone.
func (s *Shards) ExpectUpdates(from int) {
	s.Expect(from, func(*chunk.Chunk) []*chunk.Plane { return nil })
}

// Expect tells the pool of work that is already decided, which its forecast may not have seen yet: that on the next
// two chunks, from one on, that have a queued update or else planes to be used.
func (s *Shards) Expect(from int, used func(*chunk.Chunk) []*chunk.Plane) {
	const near = 8 // chunks: work further off than that is not wanted soon
	var planes []*chunk.Plane
	for i, found := from, 0; i < min(from+near, len(s.Chunks)) && found < 2; i++ {
		next := used(s.Chunks[i])
		if s.Chunks[i].State() == chunk.UpdateQueued {
			next = s.Chunks[i].Updated()
		}
		planes, found = append(planes, next...), found+min(len(next), 1)
	}
	s.Work.Expect(chunk.Pages(planes)...)
}

// WriteWith calls write with one of a chunk's planes and a caller's values, both in the memory of the engine's device.
func (s *Shards) WriteWith(ctx context.Context, c *chunk.Chunk, into *chunk.Plane, values device.Buffer, write func(chunk.View, device.Buffer)) error {
	held := s.Pins(ctx, c)
	defer held.Release()
	target, staged := held.Write(into), held.Stage(s.On, values)
	if held.Err == nil {
		write(target, staged)
	}
	return held.Err
}

// ChangeMaster calls change on a chunk's master and weights, pinned for writing where the master lives.
func (s *Shards) ChangeMaster(ctx context.Context, c *chunk.Chunk, change func(master, weights chunk.View) error) error {
	held := s.Pins(ctx, c)
	defer held.Release()
	if c.Master != c.Weights {
		held.Near(offload.Write, []*chunk.Plane{c.Master}, c.Weights)
	}
	master, weights := held.Write(c.Master), held.Write(c.Weights)
	if held.Err != nil {
		return held.Err
	}
	return change(master, weights)
}

// ReadThrough copies to dst what fetch leaves in scratch memory for a span. fetch breaks the engine itself if it must.
func (s *Shards) ReadThrough(peers *Peers, dst []float32, span chunk.Range, dtype device.DType, fetch func(device.Buffer) error) error {
	held := chunk.Pins{Account: s.Work}
	defer held.Release()
	scratch := held.Scratch(span, dtype).Buffer
	if held.Err != nil {
		return peers.FailIf(held.Err)
	}
	if err := fetch(scratch); err != nil {
		return err
	}
	return peers.FailIf(scratch.ReadFloats(dst))
}

// WriteState gives this rank's shard of a part what src has for it: a slice, or nil, for each kind of optimizer state.
// The rest of the fragment keeps its state, or starts at zero. With no slices, all of it starts afresh.
func (s *Shards) WriteState(ctx context.Context, part Part, src [][]float32) error {
	if len(src) > 0 && part.HasState && part.Span.Len() == 0 {
		return nil
	}
	held := s.Pins(ctx, part.Chunk)
	defer held.Release()
	for i := range src {
		if src[i] == nil && part.HasState {
			continue
		}
		state := held.InPlace(part.Chunk.Optimizer[i], offload.Write)
		if held.Err != nil {
			break
		}
		if !part.HasState {
			state.Fill(part.Own(), 0)
		}
		if src[i] != nil {
			own, values := part.InShard(src[i])
			held.Err = state.At(own).WriteFloats(values)
		}
	}
	part.HasState = len(src) > 0
	return held.Err
}
