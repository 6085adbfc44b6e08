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

type group struct{ comm.Group }

type joinArgs struct {
	Rank, Size int
	Callback   uintptr // void (*)(const char *order, char *answer, size_t room); none with one rank
}

func join(s *Server, args joinArgs) (handle, error) {
	if args.Size == 1 {
		return s.keep(&group{comm.Single()}), nil
	}
	return s.keep(&group{comm.NewGroup(&transport{joinArgs: args})}), nil
}

func (g *group) free() { g.Close(nil) }

// A transport has Python move the bytes. Other ranks learn that it has closed only when its process ends.
type transport struct {
	joinArgs
	started atomic.Int64
	closed  atomic.Pointer[error]
	lost    sync.Map // the buffers of failed exchanges, which torch.distributed cannot be made to give up
}

// An order starts the exchange of a number or, with no buffers, waits for it.
type order struct {
	Number     int64
	Send, Recv []span // by rank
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
		err = t.ask(order{number, t.spans(send), t.spans(recv)})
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

// ask gives Python an order. It clears the answer if all went well, or else writes the cause over it.
func (t *transport) ask(o order) error {
	if cause := t.closed.Load(); cause != nil {
		return *cause
	}
	text, err := json.Marshal(o)
	if err != nil {
		return err
	}
	text = append(text, 0)
	answer := make([]byte, 1024)
	copy(answer, "the exchange was interrupted")
	purego.SyscallN(t.Callback, uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(&answer[0])), uintptr(len(answer)))
	if cause, _, _ := bytes.Cut(answer, []byte{0}); len(cause) > 0 {
		return errors.New(string(cause))
	}
	return nil
}
