package offload

import "github.com/zeroshard/zeroshard/device"

// frames is the memory of one tier. A frame that a page leaves is kept for the next page of its size, since
// fresh memory costs a fault for every 4 KiB touched.
type frames struct {
	on             device.Device
	limit          int64
	spare          map[int64][]device.Buffer // by size
	inUse, busiest int64
	stats          TierStats // Held counts spare frames too
}

// take returns a frame. The planner has made sure that it fits beside those in use.
func (f *frames) take(size int64) (device.Buffer, error) {
	if len(f.spare[size]) == 0 {
		// Where there is no cap, spare frames of ever new sizes must not pile up either.
		const slack = 16 << 20
		f.shrinkTo(min(f.limit, max(f.busiest, f.inUse+size)+slack) - size)
		frame, err := f.on.Alloc(device.Byte, int(size))
		if err != nil {
			return device.Buffer{}, err
		}
		f.spare[size] = append(f.spare[size], frame)
		f.stats.hold(f.stats.Held + size)
	}
	f.inUse += size
	f.busiest = max(f.busiest, f.inUse)
	return f.pop(size), nil
}

func (f *frames) put(frame device.Buffer) {
	size := int64(frame.Size())
	f.inUse -= size
	f.spare[size] = append(f.spare[size], frame)
}

// shrinkTo frees spare frames until no more than held bytes are left, or none is spare.
func (f *frames) shrinkTo(held int64) {
	for size := range f.spare {
		for f.stats.Held > held && len(f.spare[size]) > 0 {
			f.on.Free(f.pop(size))
			f.stats.Held -= size
		}
		if len(f.spare[size]) == 0 {
			delete(f.spare, size)
		}
	}
}

func (f *frames) pop(size int64) device.Buffer {
	spare := f.spare[size]
	f.spare[size] = spare[:len(spare)-1]
	return spare[len(spare)-1]
}
