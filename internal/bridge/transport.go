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

	"github.com/zeroshard/zeroshard/device"
)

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

// patience is how long a read waits for the other ranks before it summons them. Those that are only a little behind
// will ask for the same values, and one exchange then serves all.
const patience = 250 * time.Millisecond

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
		defer time.AfterFunc(patience, summon).Stop()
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
