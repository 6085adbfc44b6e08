package mpi

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
)

// An exchange is one AllToAll. But for its result, it is the progress thread's.
type exchange struct {
	*session
	number         int      // counts the session's exchanges
	streams        []stream // to and from the other ranks
	ownDst, ownSrc device.Buffer
	awaited        bool
	result         outcome.Future
}

// newExchange also returns how many bytes go to and from other ranks.
func newExchange(s *session, send, recv []device.Buffer) (x *exchange, size int) {
	x = &exchange{session: s, streams: make([]stream, 0, 2*(s.size-1)), result: outcome.NewFuture()}
	x.ownDst, x.ownSrc = recv[s.rank].As(device.Byte), send[s.rank].As(device.Byte)
	// Each rank begins with a different one, so that they do not all send to the same.
	for i := 1; i < s.size; i++ {
		from, to := (s.rank+s.size-i)%s.size, (s.rank+i)%s.size
		x.streams = append(x.streams,
			stream{exchange: x, peer: from, rest: recv[from].As(device.Byte), incoming: true},
			stream{exchange: x, peer: to, rest: send[to].As(device.Byte)})
		size += recv[from].Size() + send[to].Size()
	}
	return x, size
}

func (x *exchange) begin() {
	if x.number = x.mine.started; x.failed() {
		x.result.End(x.mine.cause)
		return
	}
	x.mine.started++
	x.open = append(x.open, x)
}

func (x *exchange) failed() bool { return x.number >= x.mine.limit }

// advance reports whether it copied a piece of what this rank sends itself. Other exchanges get a turn after each.
func (x *exchange) advance() (copied bool) {
	for i := range x.streams {
		x.streams[i].advance()
	}
	if x.failed() || x.ownDst.Size()+x.ownSrc.Size() == 0 {
		return false
	}
	x.copy(x.cut(&x.ownDst), x.cut(&x.ownSrc))
	return true
}

// cut takes the next piece off rest.
func (x *exchange) cut(rest *device.Buffer) (piece device.Buffer) {
	n := min(rest.Size(), pieceSize(x.size))
	piece, *rest = rest.Slice(0, n), rest.Slice(n, rest.Size())
	return piece
}

// copy withdraws the exchange if it fails.
func (x *exchange) copy(dst, src device.Buffer) bool {
	err := device.Copy(dst, src)
	if err != nil {
		x.withdraw(&comm.RankError{Rank: x.rank, Err: err})
	}
	return err == nil
}

// end ends the exchange, if MPI has none of its memory and there is no more to do, and reports whether it did.
func (x *exchange) end() bool {
	complete := x.ownDst.Size()+x.ownSrc.Size() == 0
	for i := range x.streams {
		if x.streams[i].underWay > 0 {
			return false
		}
		complete = complete && x.streams[i].allStarted()
	}
	if x.failed() {
		x.result.End(x.mine.cause)
	} else if complete {
		x.result.End(nil)
	}
	return x.failed() || complete
}

// withdraw fails this exchange and all later ones, unless it has ended.
func (x *exchange) withdraw(cause error) {
	if !x.result.Ended() {
		x.shut(x.number, cause)
	}
}

func (x *exchange) timeOut() {
	if x.result.Ended() {
		return
	}
	silent := map[int]bool{}
	for _, s := range x.streams {
		silent[s.peer] = silent[s.peer] || s.underWay > 0
	}
	x.session.timeOut(func(rank int) bool { return silent[rank] }, "")
}

// A stream is what one exchange sends to one rank, or receives from it. It has at least one piece, even if that is
// empty, so an exchange ends only when every rank has started it.
//
// Pieces keep counts within MPI's 32 bits, bound the staging of a device's memory, and let other exchanges overtake.
type stream struct {
	*exchange
	peer     int
	incoming bool

	rest     device.Buffer // bytes that no piece has taken yet
	begun    bool
	underWay int               // pieces
	receives []*libmpi.Request // that may need cancelling
	staging  []byte            // for memory that the host cannot address
}

// round is the size of one piece for each of the other ranks.
var round = 2 << 20

// window is how many pieces of a stream are under way at once, if they need no staging.
const window = 8

func pieceSize(ranks int) int { return round / min(max(ranks-1, 1), 16) }

func (s *stream) allStarted() bool { return s.begun && s.rest.Size() == 0 }

func (s *stream) advance() {
	room := window
	if _, onHost := s.rest.HostBytes(); !onHost {
		room = 1
	}
	for !s.failed() && !s.allStarted() && s.underWay < room {
		s.begun = true
		if piece := s.cut(&s.rest); s.incoming {
			s.receive(piece)
		} else {
			s.send(piece)
		}
	}
	if s.failed() {
		for _, r := range s.receives {
			s.check(s.progress.lib.Cancel(r))
		}
		s.receives = nil
	}
}

// memory returns what MPI reads or writes for a piece.
func (s *stream) memory(piece device.Buffer) (data []byte, staged bool) {
	if data, onHost := piece.HostBytes(); onHost {
		return data, false
	}
	if s.staging == nil {
		s.staging = make([]byte, piece.Size()) // no later piece is larger
	}
	return s.staging[:piece.Size()], true
}

func (s *stream) send(piece device.Buffer) {
	data, staged := s.memory(piece)
	if staged && !s.copy(device.Bytes(data), piece) {
		return
	}
	s.underWay++
	s.sent[s.peer]++
	s.progress.lib.Send(data, s.peer, s.tag(s.number), func(err error) {
		if s.underWay--; err != nil {
			s.lose(s.peer, err)
		}
	})
}

func (s *stream) receive(piece device.Buffer) {
	data, staged := s.memory(piece)
	s.underWay++
	r := s.progress.lib.Receive(data, s.peer, s.tag(s.number), func(length int, err error) {
		if s.underWay--; length == libmpi.Cancelled {
			return
		}
		switch s.received++; {
		case err != nil:
			s.lose(s.peer, err)
		case length != len(data):
			s.lose(s.peer, fmt.Errorf("it sent %d bytes where %d were expected", length, len(data)))
		case staged:
			s.copy(piece, device.Bytes(data))
		}
	})
	s.receives = append(slices.DeleteFunc(s.receives, (*libmpi.Request).Ended), r)
}
