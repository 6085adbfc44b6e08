package gpu

import (
	"cmp"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

// UUID tells the GPU from every other, however processes number them.
func (g *GPU) UUID() (uuid [16]byte, err error) {
	err = g.Do(func() error { return g.cu.DeviceGetUUID(&uuid, g.handle).Err() })
	return uuid, err
}

// Reaches reports whether the GPU's kernels can address b: it is the GPU's own memory, or what that has pinned.
func (g *GPU) Reaches(b device.Buffer) bool { return g.self.Holds(b) || b.Device() == g.self.Host() }

// A Mark is a point in a stream's work. It must be freed. The zero Mark has no use but that.
type Mark struct {
	gpu   *GPU
	event nvidia.Event
}

// Mark returns the end of the work that is queued on the compute stream.
func (g *GPU) Mark() (m Mark, err error) {
	err = g.Do(func() error { return m.record(g, g.compute) })
	return m, err
}

func (m *Mark) record(g *GPU, stream nvidia.Stream) error {
	if err := g.cu.EventCreate(&m.event, nvidia.EventUntimed|nvidia.EventSleeps).Err(); err != nil {
		return err
	}
	m.gpu = g
	return g.cu.EventRecord(m.event, stream).Err()
}

// Wait returns when the stream has come this far. It waits even if the GPU has failed since.
func (m Mark) Wait() error {
	err := m.gpu.inContext(func() error { return m.gpu.cu.EventSynchronize(m.event).Err() })
	m.gpu.fail(err)
	return err
}

// Free may come before the stream has passed the mark.
func (m Mark) Free() {
	if m.gpu != nil {
		m.gpu.fail(m.gpu.inContext(func() error { return m.gpu.cu.EventDestroy(m.event).Err() }))
	}
}

// A Link joins a GPU to others by NCCL, on a stream of its own. Its failures are not the GPU's.
//
// Join and Exchange only begin their work: call nothing but Busy and Close until that is no longer busy. Make all calls
// on one thread, where NCCL keeps what is in progress.
type Link struct {
	gpu    *GPU
	nccl   *nvidia.NCCL
	comm   nvidia.Communicator
	stream nvidia.Stream
}

// NewLink returns a link that has yet to join.
func (g *GPU) NewLink(nccl *nvidia.NCCL) *Link { return &Link{gpu: g, nccl: nccl} }

// Join begins to firstUse the other ranks that have the id.
func (l *Link) Join(id nvidia.UniqueID, rank, size int) error {
	return l.gpu.inContext(func() error {
		if err := l.gpu.cu.StreamCreate(&l.stream, nvidia.StreamNonBlocking).Err(); err != nil {
			return err
		}
		return l.nccl.Err(l.nccl.CommInitRankConfig(&l.comm, int32(size), id, int32(rank), nvidia.NonBlocking()))
	})
}

// Busy reports whether the last call is still in progress, and any failure that NCCL has met in the background.
func (l *Link) Busy() (bool, error) {
	var state int32
	err := l.gpu.inContext(func() error { return l.nccl.Err(l.nccl.CommGetAsyncError(l.comm, &state)) })
	return state == nvidia.InProgress, cmp.Or(err, l.nccl.Err(state))
}

// Exchange begins to queue a kernel that, after a mark, sends send[r] to each rank r and fills recv[r] from it.
func (l *Link) Exchange(after Mark, send, recv []device.Buffer) error {
	return l.gpu.inContext(func() error {
		if err := l.gpu.cu.StreamWaitEvent(l.stream, after.event, 0).Err(); err != nil {
			return err
		}
		err := l.nccl.Err(l.nccl.GroupStart())
		for peer := range send {
			if b := send[peer]; b.Size() > 0 {
				err = cmp.Or(err, l.nccl.Err(l.nccl.Send(uintptr(b.UnsafePointer()), uint64(b.Size()), nvidia.OfBytes, int32(peer), l.comm, l.stream)))
			}
			if b := recv[peer]; b.Size() > 0 {
				err = cmp.Or(err, l.nccl.Err(l.nccl.Recv(uintptr(b.UnsafePointer()), uint64(b.Size()), nvidia.OfBytes, int32(peer), l.comm, l.stream)))
			}
		}
		return cmp.Or(err, l.nccl.Err(l.nccl.GroupEnd()))
	})
}

// Mark returns the end of the exchanges that are queued.
func (l *Link) Mark() (m Mark, err error) {
	if err = l.gpu.inContext(func() error { return m.record(l.gpu, l.stream) }); err != nil {
		m.Free()
		return Mark{}, fmt.Errorf("%s: %w", l.gpu.Name(), err)
	}
	return m, nil
}

// Close cuts short whatever is in progress or queued, and returns when the stream is idle. NCCL may have it wait for the
// machine's other ranks to close too, but not before its marks have passed. Closing again does nothing.
func (l *Link) Close() {
	_ = l.gpu.inContext(func() error { // Nothing could be done about a failure to tidy up.
		if l.comm != 0 {
			l.nccl.CommAbort(l.comm)
		}
		if l.stream != 0 {
			_ = l.gpu.cu.StreamSynchronize(l.stream)
			l.gpu.cu.StreamDestroy(l.stream)
		}
		return nil
	})
	l.comm, l.stream = 0, 0
}
