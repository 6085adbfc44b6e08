package nccl

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// A transport is one rank's comm.Transport for one Run.
type transport struct {
	under  comm.Transport
	rounds *rendezvous.Member // on under
	gpu    *gpu.GPU
	shared bool // some ranks share a process

	alive context.Context // until the transport is abandoned, or every rank has finished
	stop  context.CancelCauseFunc

	changed             chan struct{}  // wakes the coordinator
	launches            chan *exchange // from the coordinator to the driver
	coordinated, driven chan struct{}  // closed when each has returned
	underWay            sync.WaitGroup
	open                atomic.Int32 // exchanges that have yet to end
	launched            []*exchange  // given to the driver, the oldest first: the coordinator's own, and alike on all ranks

	mu        sync.Mutex
	queue     []*exchange // that some ranks have yet to start, the oldest first
	closure   error       // why no more can be started
	announced bool        // all ranks know that
	departure error       // for a rank that starts an exchange after this one has finished
}

func newTransport(under comm.Transport, g *gpu.GPU, shared bool) *transport {
	t := &transport{
		under: under, rounds: rendezvous.Join(under).Member(), gpu: g, shared: shared,
		changed: make(chan struct{}, 1), launches: make(chan *exchange, 256),
		coordinated: make(chan struct{}), driven: make(chan struct{}),
	}
	t.alive, t.stop = context.WithCancelCause(context.Background())
	return t
}

// start returns once every rank's link has joined.
func (t *transport) start(ctx context.Context, link *gpu.Link, id nvidia.UniqueID) error {
	defer context.AfterFunc(ctx, func() { _ = t.abandon(rendezvous.Cancelled(ctx, t.Rank())) })()
	var joined atomic.Bool
	go t.drive(link, id, &joined)
	err := t.untilAll(joined.Load)
	if err != nil {
		err = t.abandon(err)
	}
	go t.coordinate()
	if err != nil {
		t.finish(nil)
	}
	return err
}

func (t *transport) Rank() int { return t.under.Rank() }
func (t *transport) Size() int { return t.under.Size() }

func (t *transport) AllToAll(send, recv []device.Buffer) func(context.Context) error {
	x, err := t.newExchange(send, recv)
	if err != nil {
		err = t.abandon(err)
	}
	t.update(func() {
		if err = cmp.Or(err, t.closure); err != nil {
			x.end(err)
		} else {
			t.queue = append(t.queue, x)
		}
	})
	return func(ctx context.Context) error {
		return x.result.Wait(ctx, t.Rank(), func(cause error) { _ = t.abandon(cause) })
	}
}

// Close needs a cause, as comm.Group gives it. The exchanges that have been started go on.
func (t *transport) Close(cause error) {
	t.update(func() { t.closure = cmp.Or(t.closure, rendezvous.Attribute(t.Rank(), cause)) })
}

// update changes what mu guards, and has the coordinator look at it.
func (t *transport) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	t.wake()
}

func (t *transport) wake() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

// abandon cuts every exchange short, here at once and on the other ranks by their next round. It returns the first cause
// that it was given.
func (t *transport) abandon(cause error) error {
	if t.alive.Err() == nil {
		t.stop(origin(t.Rank(), cause))
		t.under.Close(context.Cause(t.alive))
	}
	return context.Cause(t.alive)
}

// origin returns the failure that err tells of, which is this rank's unless it names another.
func origin(rank int, err error) *comm.RankError {
	return outcome.Origin(rendezvous.Attribute(rank, err))
}

// closeTimeout bounds the wait for NCCL to tidy up. That may wait in turn for ranks which will learn of this one's
// failure only when it has returned.
const closeTimeout = 10 * time.Second

// finish returns when all ranks have finished or the transport is abandoned, and no buffer is in use.
func (t *transport) finish(untold error) {
	t.update(func() { t.departure = cmp.Or(untold, outcome.ErrLeft) })
	<-t.coordinated
	t.underWay.Wait()
	select {
	case <-t.driven:
	case <-time.After(closeTimeout):
	}
}

// small is the most bytes between two ranks that had better not queue behind NCCL's larger exchanges.
const small = 4 << 10

// An exchange is one AllToAll.
type exchange struct {
	transport   *transport
	send, recv  []device.Buffer
	largest     int      // of the buffers, in bytes
	reachable   bool     // the GPU can address them all
	ready       gpu.Mark // the work that was queued on them, if so
	resumeSyncs func()
	completed   chan struct{} // closed when NCCL is done with the buffers, if it was given them
	result      outcome.Future
}

// newExchange returns one that must be ended, even if there is an error.
func (t *transport) newExchange(send, recv []device.Buffer) (x *exchange, err error) {
	x = &exchange{
		transport: t, send: slices.Clone(send), recv: slices.Clone(recv),
		reachable: true, resumeSyncs: func() {}, completed: make(chan struct{}), result: outcome.NewFuture(),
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

// complete says that this rank's kernel is over, or will never run. Unless it ran well, abandon the transport first.
func (x *exchange) complete() {
	x.resumeSyncs()
	close(x.completed)
	x.transport.wake()
}

// end is called once, when nothing uses the buffers any more.
func (x *exchange) end(err error) {
	x.resumeSyncs()
	x.ready.Free()
	x.result.End(err)
	x.transport.open.Add(-1)
	x.transport.wake()
	x.transport.underWay.Done()
}
