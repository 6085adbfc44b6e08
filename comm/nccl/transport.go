package nccl

import (
	"cmp"
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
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

	news           chan struct{}  // wakes the talker
	launches       chan *exchange // from the talker to the driver
	talked, driven chan struct{}  // closed when each has returned
	underWay       sync.WaitGroup
	open           atomic.Int32 // exchanges that have yet to end
	moving         []*exchange  // those given to the driver, the oldest first: the talker's own, and alike on all ranks

	mu       sync.Mutex
	queue    []*exchange // that some ranks have yet to start, the oldest first
	closure  error       // why no more can be started
	told     bool        // all ranks know that
	farewell error       // for a rank that starts an exchange after this one has finished
}

func newTransport(under comm.Transport, g *gpu.GPU, shared bool) *transport {
	t := &transport{
		under: under, rounds: rendezvous.Join(under).Member(), gpu: g, shared: shared,
		news: make(chan struct{}, 1), launches: make(chan *exchange, 256), talked: make(chan struct{}), driven: make(chan struct{}),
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
	go t.talk()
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
		if !parallel.Await(x.ended, ctx.Done()) {
			_ = t.abandon(rendezvous.Cancelled(ctx, t.Rank()))
			<-x.ended
		}
		return x.err
	}
}

// Close needs a cause, as comm.Group gives it. The exchanges that have been started go on.
func (t *transport) Close(cause error) {
	t.update(func() { t.closure = cmp.Or(t.closure, rendezvous.Attribute(t.Rank(), cause)) })
}

// update changes what mu guards, and has the talker look at it.
func (t *transport) update(change func()) {
	t.mu.Lock()
	defer t.mu.Unlock()
	change()
	t.wake()
}

func (t *transport) wake() {
	select {
	case t.news <- struct{}{}:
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
	blamed, _ := errors.AsType[*comm.RankError](rendezvous.Attribute(rank, err))
	return blamed
}

var errLeft = errors.New("it has finished, and left the group")

// linger bounds the wait for NCCL to tidy up. That may wait in turn for ranks which will learn of this one's failure only
// when it has returned.
const linger = 10 * time.Second

// finish returns when all ranks have finished or the transport is abandoned, and no buffer is in use.
func (t *transport) finish(untold error) {
	t.update(func() { t.farewell = cmp.Or(untold, errLeft) })
	<-t.talked
	t.underWay.Wait()
	select {
	case <-t.driven:
	case <-time.After(linger):
	}
}
