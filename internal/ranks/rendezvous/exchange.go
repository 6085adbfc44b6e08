package rendezvous

import (
	"cmp"
	"context"
	"encoding/binary"
	"encoding/json"
	"errors"
	"fmt"
	"os"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// The methods here move data at once, so all ranks must be at the same place: in a Serve, or just after a meeting.

// Start is the transport's AllToAll. Once that has failed, ranks may disagree about what was done, so this one leaves
// the group. The function that it returns needs no lock.
func (m *Member) Start(send, recv []device.Buffer) (wait func(context.Context) error) {
	for rank, buffer := range send {
		if rank != m.Rank() {
			m.sent.Add(int64(buffer.Size()))
		}
	}
	done := m.Transport().AllToAll(send, recv)
	return func(ctx context.Context) error {
		err := done(ctx)
		if err == nil {
			return nil
		}
		return m.leave(m.Explain(err))
	}
}

// Explain adds to a rank's silence what this one last waited in, unless that is said already. It returns any other
// error as it is, and needs no lock.
func (m *Member) Explain(err error) error {
	silent, ok := errors.AsType[*RankError](err)
	if call := m.call.Load(); ok && call != nil && errors.Is(silent, os.ErrDeadlineExceeded) && !errors.As(err, new(awaited)) {
		return &RankError{silent.Rank, awaited{silent.Err, m.Rank(), call}}
	}
	return err
}

type awaited struct {
	error
	rank int
	call any
}

func (a awaited) Error() string {
	return fmt.Sprintf("%v, while rank %d waited in %v", a.error, a.rank, a.call)
}
func (a awaited) Unwrap() error { return a.error }

// Exchange starts an exchange, and waits for it.
func (m *Member) Exchange(ctx context.Context, send, recv []device.Buffer) error {
	if err := m.Alive(ctx); err != nil {
		return err
	}
	return m.Start(send, recv)(ctx)
}

// Sent returns the bytes that this rank has sent to others. It needs no lock.
func (m *Member) Sent() int64 { return m.sent.Load() }

// AllGather returns every rank's message. Messages may differ in length; short ones take a single exchange.
func (m *Member) AllGather(ctx context.Context, mine wire.Writer) ([]wire.Reader, error) {
	const prefix, frame = 8, 256
	first := make([]byte, frame)
	binary.LittleEndian.PutUint64(first, uint64(len(mine)))
	rest := mine[copy(first[prefix:], mine):]

	frames := make([]byte, m.Size()*frame)
	send, recv := make([]device.Buffer, m.Size()), make([]device.Buffer, m.Size())
	for rank := range send {
		send[rank], recv[rank] = device.Bytes(first), device.Bytes(frames[rank*frame:][:frame])
	}
	if err := m.Exchange(ctx, send, recv); err != nil {
		return nil, err
	}

	messages, long := make([]wire.Reader, m.Size()), false
	for rank := range messages {
		length := int(binary.LittleEndian.Uint64(frames[rank*frame:]))
		head := frames[rank*frame+prefix:][:min(length, frame-prefix)]
		messages[rank], send[rank], recv[rank] = head, device.Bytes(rest), device.Buffer{}
		if length > len(head) {
			messages[rank], long = make([]byte, length), true
			recv[rank] = device.Bytes(messages[rank][copy(messages[rank], head):])
		}
	}
	if long {
		return messages, m.Exchange(ctx, send, recv)
	}
	return messages, nil
}

// Agree returns, on every rank, the error of the lowest rank that has one. Ranks call it between preparing an
// exchange and making it, so that none is left waiting for a rank that could not.
func (m *Member) Agree(ctx context.Context, mine error) error {
	_, err := m.Share(ctx, nil, mine)
	return err
}

// Share is AllGather and Agree in one: it returns every rank's message, unless some rank has a failure.
func (m *Member) Share(ctx context.Context, mine wire.Writer, failure error) ([]wire.Reader, error) {
	var w wire.Writer
	w.Fault(failure)
	messages, err := m.AllGather(ctx, append(w, mine...))
	if err != nil {
		return nil, err
	}
	return messages, m.FirstFault(failure, func(rank int) error { return messages[rank].Fault() })
}

// Collect is [Member.Share] for a value, as JSON carries it.
func Collect[T any](ctx context.Context, m *Member, mine T, failure error) ([]T, error) {
	text, err := json.Marshal(mine)
	texts, err := m.Share(ctx, text, cmp.Or(failure, err))
	if err != nil {
		return nil, err
	}
	values := make([]T, len(texts))
	for rank := range texts {
		err = cmp.Or(err, json.Unmarshal(texts[rank], &values[rank]))
	}
	return values, err
}

// FirstFault returns the fault of the lowest rank that sent one. If this rank has the same fault, the result wraps
// its own error, and not just the text.
func (m *Member) FirstFault(mine error, sentBy func(rank int) error) error {
	for rank := range m.Size() {
		if err := sentBy(rank); err != nil {
			if mine != nil && mine.Error() == err.Error() {
				err = mine
			}
			return &RankError{rank, err}
		}
	}
	return nil
}
