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
	"unsafe"

	"github.com/ebitengine/purego"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
)

type group struct {
	comm.Group
	transport *transport
}

type joinArgs struct {
	Rank, Size int
	Callback   uintptr // void (*)(const char *order, char *answer, size_t room); none with one rank
}

func join(s *Server, args joinArgs) (handle, error) {
	t := &transport{joinArgs: args}
	if args.Size == 1 {
		return s.keep(&group{comm.Single(), t}), nil
	}
	return s.keep(&group{comm.NewGroup(t), t}), nil
}

type sumArgs struct{ Values []float64 }

func (g *group) sum(args sumArgs) ([]float64, error) { return args.Values, g.Sum(ctx, args.Values) }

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
}

// An order starts the exchange of a number or, with no buffers, waits for it.
type order struct {
	Number     int64
	Send, Recv []span // by rank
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
			err = t.ask(order{Number: number})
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
	if err != nil && err.Error() == errUnanswered.Error() {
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
	if cause, _, _ := bytes.Cut(answer, []byte{0}); len(cause) > 0 {
		return errors.New(string(cause))
	}
	return nil
}
