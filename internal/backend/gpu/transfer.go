package gpu

import (
	"cmp"
	"sync"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// transfers are the copies that overlap the compute stream.
type transfers struct {
	mu      sync.Mutex
	streams [2]nvidia.Stream // by direction
	// ends has an event for each of a direction's latest transfers. An earlier transfer shares that of a later one, so
	// whatever waits for it may wait longer than it must.
	ends  [2][64]nvidia.Event
	begin nvidia.Event

	queued, followed, ended driver.Fence
}

func (t *transfers) open(cu *nvidia.Driver) error {
	const flags = nvidia.EventUntimed | nvidia.EventSleeps // The host's processors may have updates to make.
	result := cu.EventCreate(&t.begin, flags)
	for way := range t.streams {
		result = cmp.Or(result, cu.StreamCreate(&t.streams[way], nvidia.StreamNonBlocking))
		for i := range t.ends[way] {
			result = cmp.Or(result, cu.EventCreate(&t.ends[way][i], flags))
		}
	}
	return result.Err()
}

func (t *transfers) close(cu *nvidia.Driver) {
	for way, stream := range t.streams {
		_ = cu.StreamSynchronize(stream) // Wait does not, after a failure.
		cu.StreamDestroy(stream)
		for _, e := range t.ends[way] {
			cu.EventDestroy(e)
		}
	}
	cu.EventDestroy(t.begin)
}

// each calls do with the events that end a fence's transfers, but for those that another fence covers.
func (t *transfers) each(f, covered driver.Fence, do func(nvidia.Event) nvidia.Result) (result nvidia.Result) {
	for way, n := range f {
		if n > covered[way] {
			result = cmp.Or(result, do(t.end(driver.Direction(way), n)))
		}
	}
	return result
}

func (t *transfers) end(way driver.Direction, n uint64) nvidia.Event {
	return t.ends[way][n%uint64(len(t.ends[way]))]
}

// Transfer implements driver.Driver.
func (g *GPU) Transfer(way driver.Direction, dst, src []byte, after driver.Fence) (end driver.Fence, _ error) {
	t := &g.transfers
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queued[way]++
	end[way], after[way] = t.queued[way], 0 // Its own stream has the order.
	return end, g.Do(func() error {
		stream := t.streams[way]
		wait := func(e nvidia.Event) nvidia.Result { return g.cu.StreamWaitEvent(stream, e, 0) }
		result := cmp.Or(g.cu.EventRecord(t.begin, g.compute), wait(t.begin), t.each(after, t.followed, wait))
		switch {
		case result != 0:
		case way == driver.Up:
			result = g.cu.MemcpyHtoDAsync(nvidia.AddressOf(dst), &src[0], uint64(len(src)), stream)
		default:
			result = g.cu.MemcpyDtoHAsync(&dst[0], nvidia.AddressOf(src), uint64(len(src)), stream)
		}
		return cmp.Or(result, g.cu.EventRecord(t.end(way, end[way]), stream)).Err()
	})
}

// Follow implements driver.Driver.
func (g *GPU) Follow(f driver.Fence) {
	t := &g.transfers
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.followed.Covers(f) {
		return
	}
	_ = g.Do(func() error { // The next call that returns an error has it.
		return t.each(f, t.followed, func(e nvidia.Event) nvidia.Result { return g.cu.StreamWaitEvent(g.compute, e, 0) }).Err()
	})
	t.followed = t.followed.And(f)
}

// Await implements driver.Driver.
func (g *GPU) Await(f driver.Fence) error {
	_, ended := g.transfers.progress()
	if ended.Covers(f) {
		return g.Failure()
	}
	defer g.transfers.haveEnded(f)
	return g.Do(func() error { return g.transfers.each(f, ended, g.cu.EventSynchronize).Err() })
}

func (t *transfers) progress() (queued, ended driver.Fence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.queued, t.ended
}

func (t *transfers) haveEnded(f driver.Fence) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.ended, t.followed = t.ended.And(f), t.followed.And(f)
}
