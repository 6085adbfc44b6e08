package gpu

import (
	"cmp"
	"math"
	"sync"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// transfers are the copies that have streams of their own, and the events that order them.
type transfers struct {
	mu      sync.Mutex
	streams [2]nvidia.Stream // up and down
	// ends has an event for each of a lane's latest points. An earlier point shares that of a later one, so whatever waits
	// for it may wait longer than it must.
	ends [len(driver.Fence{})][256]nvidia.Event

	queued, followed, ended driver.Fence
}

func (t *transfers) open(cu *nvidia.Driver) error {
	const flags = nvidia.EventUntimed | nvidia.EventSleeps // The host's processors may have updates to make.
	var result nvidia.Result
	for way := range t.streams {
		result = cmp.Or(result, cu.StreamCreate(&t.streams[way], nvidia.StreamNonBlocking))
	}
	for lane := range t.ends {
		for i := range t.ends[lane] {
			result = cmp.Or(result, cu.EventCreate(&t.ends[lane][i], flags))
		}
	}
	return result.Err()
}

func (t *transfers) close(cu *nvidia.Driver) {
	for _, stream := range t.streams {
		_ = cu.StreamSynchronize(stream) // Wait does not, after a failure.
		cu.StreamDestroy(stream)
	}
	t.haveEnded(driver.Fence{math.MaxUint64, math.MaxUint64, math.MaxUint64})
	for lane := range t.ends {
		for _, e := range t.ends[lane] {
			cu.EventDestroy(e)
		}
	}
}

// each calls do with the events that end a fence's work, but for those that another fence covers.
func (t *transfers) each(f, covered driver.Fence, do func(nvidia.Event) nvidia.Result) (result nvidia.Result) {
	for lane, n := range f {
		if n > covered[lane] {
			result = cmp.Or(result, do(t.end(driver.Lane(lane), n)))
		}
	}
	return result
}

func (t *transfers) end(lane driver.Lane, n uint64) nvidia.Event {
	return t.ends[lane][n%uint64(len(t.ends[lane]))]
}

// Fence implements driver.Driver.
func (g *GPU) Fence() (end driver.Fence) {
	t := &g.transfers
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queued[driver.Stream]++
	end[driver.Stream] = t.queued[driver.Stream]
	t.followed = t.followed.And(end)
	_ = g.Do(func() error { // The next call that returns an error has it.
		return g.cu.EventRecord(t.end(driver.Stream, end[driver.Stream]), g.compute).Err()
	})
	return end
}

// Transfer implements driver.Driver.
func (g *GPU) Transfer(way driver.Lane, dst, src []byte, after driver.Fence) (end driver.Fence, _ error) {
	t := &g.transfers
	t.mu.Lock()
	defer t.mu.Unlock()
	t.queued[way]++
	end[way], after[way] = t.queued[way], 0 // Its own stream has the order.
	return end, g.Do(func() error {
		stream := t.streams[way]
		result := t.each(after, t.ended, func(e nvidia.Event) nvidia.Result { return g.cu.StreamWaitEvent(stream, e, 0) })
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
	if _, ended := g.transfers.progress(); !ended.Covers(f) {
		g.fail(g.inContext(func() error { return g.transfers.each(f, ended, g.cu.EventSynchronize).Err() }))
		g.transfers.haveEnded(f)
	}
	return g.Failure()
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
