package nccl

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

// small is the most bytes between two ranks that had better not queue behind NCCL's larger exchanges.
const small = 4 << 10

// An exchange is one AllToAll.
type exchange struct {
	transport  *transport
	send, recv []device.Buffer
	largest    int      // of the buffers, in bytes
	reachable  bool     // the GPU can address them all
	ready      gpu.Mark // the work that was queued on them, if so
	endTruce   func()
	landed     chan struct{} // closed when NCCL is done with the buffers, if it was given them

	ended chan struct{}
	err   error
}

// newExchange returns one that must be ended, even if there is an error.
func (t *transport) newExchange(send, recv []device.Buffer) (x *exchange, err error) {
	x = &exchange{
		transport: t, send: slices.Clone(send), recv: slices.Clone(recv),
		reachable: true, endTruce: func() {}, landed: make(chan struct{}), ended: make(chan struct{}),
	}
	t.underWay.Add(1)
	t.open.Add(1)
	if own := t.Rank(); send[own].UnsafePointer() == recv[own].UnsafePointer() && send[own].Device() == recv[own].Device() {
		x.send[own], x.recv[own] = device.Buffer{}, device.Buffer{} // It is in place.
	}
	for _, b := range slices.Concat(x.send, x.recv) {
		x.largest, x.reachable = max(x.largest, b.Size()), x.reachable && (b.Size() == 0 || t.gpu.Reaches(b))
	}
	if x.reachable && x.largest > 0 {
		x.ready, err = t.gpu.Mark()
	}
	return x, err
}

// land says that this rank's kernel is over, or will never run. Unless it ran well, abandon the transport first.
func (x *exchange) land() {
	x.endTruce()
	close(x.landed)
	x.transport.wake()
}

func (x *exchange) hasLanded() bool {
	select {
	case <-x.landed:
		return true
	default:
		return false
	}
}

// end is called once, when nothing uses the buffers any more.
func (x *exchange) end(err error) {
	x.endTruce()
	x.ready.Free()
	x.err = err
	close(x.ended)
	x.transport.open.Add(-1)
	x.transport.wake()
	x.transport.underWay.Done()
}
