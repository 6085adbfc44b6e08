// Package outcome is how a rank's body and its exchanges end, which is the same under every transport.
package outcome

import (
	"context"
	"errors"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// ErrLeft is the cause that a rank gives for leaving, if nothing went wrong on it.
var ErrLeft = errors.New("it has finished, and left the group")

// Guard calls a rank's body and then end, even if body panics or calls runtime.Goexit, as a failing test does.
// The error that end is given is nil, or wraps a RankError.
func Guard(rank int, body func() error, end func(err error)) {
	err := errors.New("its goroutine exited")
	defer func() { end(rendezvous.Attribute(rank, err)) }()
	err = fault.Recover(body)
}

// Origin returns the RankError that err wraps, or nil.
func Origin(err error) *rendezvous.RankError {
	origin, _ := errors.AsType[*rendezvous.RankError](err)
	return origin
}

// Root returns the error to report, given the first that any rank returned and those of all ranks. The first rank may
// only have heard of another's failure, and that one knows more.
func Root(first error, byRank []error) error {
	if origin := Origin(first); origin != nil && origin.Rank >= 0 && origin.Rank < len(byRank) && byRank[origin.Rank] != nil {
		return byRank[origin.Rank]
	}
	return first
}

// A Future is the result of something that is under way.
type Future struct {
	Done chan struct{} // closed by End
	Err  error         // may be read once Done is closed
}

// NewFuture returns one that has not ended.
func NewFuture() Future { return Future{Done: make(chan struct{})} }

// End is called once.
func (f *Future) End(err error) {
	f.Err = err
	close(f.Done)
}

// Ended reports whether End has been called.
func (f *Future) Ended() bool { return parallel.Happened(f.Done) }

// Wait returns the result. If a rank's context ends first, it calls giveUp, which must bring about the end.
func (f *Future) Wait(ctx context.Context, rank int, giveUp func(cause error)) error {
	if !parallel.Await(f.Done, ctx.Done()) {
		giveUp(rendezvous.Cancelled(ctx, rank))
		<-f.Done
	}
	return f.Err
}
