package rendezvous

import (
	"context"
	"encoding/binary"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/wire"
)

// The methods here move data at once, so all ranks must be at the same place: in a Serve, or just after a meeting.

// Exchange is the transport's AllToAll. Once it has failed, ranks may disagree about what was done, so this one
// leaves the group.
func (m *Member) Exchange(ctx context.Context, send, recv []device.Buffer) error {
	if err := m.AllToAll(ctx, send, recv); err != nil {
		return m.leave(err)
	}
	return nil
}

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
	var w wire.Writer
	w.Fault(mine)
	messages, err := m.AllGather(ctx, w)
	if err != nil {
		return err
	}
	return m.FirstFault(mine, func(rank int) error { return messages[rank].Fault() })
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
