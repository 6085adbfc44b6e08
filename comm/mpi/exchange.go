package mpi

import (
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
)

// An exchange is one AllToAll. But for ended and then err, it is the pump's.
type exchange struct {
	*session
	number         int      // counts the session's exchanges
	streams        []stream // to and from the other ranks
	ownDst, ownSrc device.Buffer
	awaited        bool

	ended chan struct{}
	err   error
}

// newExchange also returns how many bytes go to and from other ranks.
func newExchange(s *session, send, recv []device.Buffer) (x *exchange, size int) {
	x = &exchange{session: s, streams: make([]stream, 0, 2*(s.size-1)), ended: make(chan struct{})}
	x.ownDst, x.ownSrc = asBytes(recv[s.rank]), asBytes(send[s.rank])
	// Each rank begins with a different one, so that they do not all send to the same.
	for i := 1; i < s.size; i++ {
		from, to := (s.rank+s.size-i)%s.size, (s.rank+i)%s.size
		x.streams = append(x.streams,
			stream{exchange: x, peer: from, rest: asBytes(recv[from]), incoming: true},
			stream{exchange: x, peer: to, rest: asBytes(send[to])})
		size += recv[from].Size() + send[to].Size()
	}
	return x, size
}

func asBytes(b device.Buffer) device.Buffer { return b.As(device.Byte) }

func (x *exchange) begin() {
	if x.number = x.mine.started; x.failed() {
		x.err = x.mine.cause
		close(x.ended)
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
	complete := x.ownDst.Size()+x.ownSrc.Size() == 0 && !x.failed()
	for i := range x.streams {
		if x.streams[i].underWay > 0 {
			return false
		}
		complete = complete && x.streams[i].allStarted()
	}
	if x.failed() {
		x.err = x.mine.cause
	} else if !complete {
		return false
	}
	close(x.ended)
	return true
}

// withdraw fails this exchange and all later ones, unless it has ended.
func (x *exchange) withdraw(cause error) {
	if !happened(x.ended) {
		x.shut(x.number, cause)
	}
}

func (x *exchange) timeOut() {
	if happened(x.ended) {
		return
	}
	silent := map[int]bool{}
	for _, s := range x.streams {
		silent[s.peer] = silent[s.peer] || s.underWay > 0
	}
	x.session.timeOut(func(rank int) bool { return silent[rank] }, "")
}
