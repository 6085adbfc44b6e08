package offload

import (
	"unsafe"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
)

// A frame is the memory for one page.
type frame struct {
	device.Buffer
	busy driver.Fence // the work on it that may still be going on, but for the kernels of a page that is in it
}

// bytes may be an accelerator's, and then only its driver can use them.
func (f frame) bytes() []byte { return unsafe.Slice((*byte)(f.UnsafePointer()), f.Size()) }

// frames is the memory of one tier. A frame that a page leaves is kept for the next page of its size, since
// fresh memory costs a fault for every 4 KiB touched.
type frames struct {
	on             device.Device
	accelerator    driver.Driver // the pool's, if it has one
	limit          int64
	spare          map[int64][]frame // by size
	inUse, busiest int64
	stats          TierStats // Held counts spare frames too
}

// take returns a frame. The caller has made sure that it fits beside those in use.
func (f *frames) take(size int64) (frame, error) {
	if len(f.spare[size]) == 0 {
		f.shrinkTo(min(f.limit, max(f.busiest, f.inUse+size)+f.slack()) - size)
		buffer, err := f.on.Alloc(device.Byte, int(size))
		if err != nil {
			return frame{}, err
		}
		f.spare[size] = append(f.spare[size], frame{buffer, f.kernels()}) // They may still use memory that was freed.
		f.stats.hold(f.stats.Held + size)
	}
	f.inUse += size
	f.busiest = max(f.busiest, f.inUse)
	return f.pop(size), nil
}

// slack is the room for spare frames beyond the most that was ever in use, so that those of ever new sizes cannot pile up
// where there is no cap. To pin host memory stalls an accelerator, so there is more for sizes that take turns in it.
func (f *frames) slack() int64 {
	const usual, pinned = 16 << 20, 1 << 30
	if f.accelerator == nil || !f.onHost() {
		return usual
	}
	return usual + min(f.busiest, pinned)
}

func (f *frames) onHost() bool { return f.on == f.on.Host() }

// kernels returns the fence of those that have been queued, if they use this tier.
func (f *frames) kernels() driver.Fence {
	if f.onHost() {
		return driver.Fence{}
	}
	return f.accelerator.Fence()
}

// ready makes it safe for the tier's own processor to use a frame. On the host that may take a wait.
func (f *frames) ready(busy driver.Fence) error {
	switch {
	case busy == driver.Fence{}:
	case f.onHost():
		return f.accelerator.Await(busy)
	default:
		f.accelerator.Follow(busy)
	}
	return nil
}

func (f *frames) put(left frame) {
	size := int64(left.Size())
	f.inUse, left.busy = f.inUse-size, left.busy.And(f.kernels())
	f.spare[size] = append(f.spare[size], left)
}

// shrinkTo frees spare frames until no more than held bytes are left, or none is spare.
func (f *frames) shrinkTo(held int64) {
	for size := range f.spare {
		for f.stats.Held > held && len(f.spare[size]) > 0 {
			spare := f.pop(size)
			_ = f.ready(spare.busy) // The accelerator's next call reports its failure.
			f.on.Free(spare.Buffer)
			f.stats.Held -= size
		}
		if len(f.spare[size]) == 0 {
			delete(f.spare, size)
		}
	}
}

// pop returns the spare frame that was left last, as a processor's cache may have it. Beside an accelerator it returns the
// one that was left first, whose transfers are the likeliest to have ended.
func (f *frames) pop(size int64) frame {
	spare := f.spare[size]
	if f.accelerator != nil {
		f.spare[size] = spare[1:]
		return spare[0]
	}
	f.spare[size] = spare[:len(spare)-1]
	return spare[len(spare)-1]
}
