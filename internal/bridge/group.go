package bridge

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

type group struct {
	comm.Group
	transport *transport
}

type joinArgs struct {
	Rank, Size int
	Callback   uintptr // void (*)(const char *order, char *answer, size_t room); none with one rank
}

func (s *Server) join(args joinArgs) (handle, error) {
	t := &transport{joinArgs: args}
	if args.Size == 1 {
		return s.keep(&group{comm.Single(), t}), nil
	}
	return s.keep(&group{comm.NewGroup(t), t}), nil
}

type sumArgs struct{ Values []float64 }

func (g *group) sum(args sumArgs) ([]float64, error) { return args.Values, g.Sum(ctx, args.Values) }

func (g *group) member() *rendezvous.Member { return rendezvous.Handle(g.Group).Member() }

type attendArgs struct{ Exchange int64 }

// attend answers another rank's summons to an exchange, whatever the script is doing. It does not wait.
func (g *group) attend(args attendArgs) error {
	go func() {
		m := g.member()
		m.Lock()
		defer m.Unlock()
		// Outside a call, the first exchange that this rank has not started is that of a new round.
		_ = m.Attend(ctx, func() bool { return g.transport.started.Load() < args.Exchange }) // A failure ends the group.
	}()
	return nil
}

// finish serves the other ranks' reads until their scripts have ended too, or they make a call that needs this one's.
func (g *group) finish(none) error { return g.meet("the end of its script") }

// meet waits for all ranks to come to the same place, which an error names.
func (g *group) meet(place string) error {
	m := g.member()
	m.Lock()
	defer m.Unlock()
	_, err := m.Wait(ctx, rendezvous.Request{Urgency: rendezvous.Together, Call: place}, func() []byte { return nil })
	return err
}

// free returns once no thread is in the callback, and none will enter it again: Python is about to end.
func (g *group) free() {
	g.Close(nil)
	g.transport.asking.Lock()
	defer g.transport.asking.Unlock()
}

// A transport has Python move the bytes. That tells the other ranks when an exchange fails, or the process ends.
type transport struct {
	joinArgs
	started atomic.Int64
	closed  atomic.Pointer[error]
	asking  sync.RWMutex
	lost    sync.Map // the buffers of failed exchanges, which torch.distributed cannot be made to give up

	reading  atomic.Int32 // calls under way that a rank may make alone
	summoned atomic.Bool  // the others have been, since the last exchange of any other call
}

// summonDelay is how long a read waits for the other ranks before it summons them. Those that are only a little behind
// will ask for the same values, and one exchange then serves all.
const summonDelay = 250 * time.Millisecond

// readAlone marks a call that the other ranks may never make, until the function that it returns is called.
func (t *transport) readAlone() (done func()) {
	t.reading.Add(1)
	return func() { t.reading.Add(-1) }
}

// await waits for an exchange, and summons the others to it if they may be outside the engine.
func (t *transport) await(number int64) error {
	summon := func() {
		t.summoned.Store(true)
		_ = t.ask(order{Number: number, Summon: true}) // If it fails, so does the wait.
	}
	switch {
	case t.reading.Load() == 0:
		t.summoned.Store(false)
	case t.summoned.Load():
		summon()
	default:
		defer time.AfterFunc(summonDelay, summon).Stop()
	}
	return t.ask(order{Number: number})
}

// An order starts the exchange of a number or, with no buffers, waits for it.
type order struct {
	Number     int64
	Send, Recv []span // by rank
	Summon     bool   // instead: tell the other ranks to attend it
	Unanswered bool   // instead: an exception ended the last callback, and ctypes could only drop it
}

type span struct {
	Address address
	Bytes   int
}

func (t *transport) Rank() int         { return t.joinArgs.Rank }
func (t *transport) Size() int         { return t.joinArgs.Size }
func (t *transport) Close(cause error) { t.closed.CompareAndSwap(nil, &cause) }

func (t *transport) AllToAll(send, recv []device.Buffer) func(context.Context) error {
	number, held := t.started.Add(1), slices.Concat(send, recv)
	err := device.Copy(recv[t.Rank()], send[t.Rank()])
	if err == nil {
		err = t.ask(order{Number: number, Send: t.spans(send), Recv: t.spans(recv)})
	}
	return func(context.Context) error {
		if err == nil {
			err = t.await(number)
		}
		if runtime.KeepAlive(held); err != nil {
			t.lost.Store(number, held)
		}
		return err
	}
}

func (t *transport) spans(buffers []device.Buffer) []span {
	spans := make([]span, len(buffers))
	for rank, b := range buffers {
		if rank != t.Rank() && b.Size() > 0 {
			spans[rank] = span{addressOf(b), b.Size()}
		}
	}
	return spans
}

var errUnanswered = errors.New("an exchange between ranks was interrupted")

// ask has Python carry out an order. It may be called from a thread that Python knows nothing of.
func (t *transport) ask(o order) error {
	t.asking.RLock()
	defer t.asking.RUnlock()
	if cause := t.closed.Load(); cause != nil {
		return *cause
	}
	err := t.callBack(o)
	if errors.Is(err, errUnanswered) {
		_ = t.callBack(order{Unanswered: true})
	}
	return err
}

// callBack gives Python an order. That clears the answer if all went well, or else writes the cause over it.
func (t *transport) callBack(o order) error {
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	text = append(text, 0)
	answer := make([]byte, 1024)
	copy(answer, errUnanswered.Error())
	purego.SyscallN(t.Callback, uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(&answer[0])), uintptr(len(answer)))
	switch cause, _, _ := bytes.Cut(answer, []byte{0}); string(cause) {
	case "":
		return nil
	case errUnanswered.Error():
		return errUnanswered
	default:
		return errors.New(string(cause))
	}
}
