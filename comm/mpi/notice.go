package mpi

import (
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/ranks/outcome"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A notice is all that a rank knows of how a session is ending. It sends one to every rank when it has news.
type notice struct {
	started int   // exchanges
	limit   int   // the first exchange that fails
	cause   error // why it does
	broken  bool  // and the world has ended, for the same cause

	returned bool  // the rank's body has
	outcome  error // with this
	late     bool  // after it had heard of another's failure
	leaving  bool  // from Close

	settled bool // it has returned, and its exchanges have ended: this is its last notice
	pieces  int  // that it sent to the notice's receiver
}

const (
	// maxText is how much of an error's text travels, which has room for a panic's stack.
	maxText = 4 << 10
	// maxNotice has room for the two texts of each of two errors.
	maxNotice = 4*maxText + 256
)

func (n notice) encode() (w wire.Writer) {
	w.Int(n.started, n.limit, n.pieces)
	for _, flag := range []bool{n.broken, n.returned, n.late, n.leaving, n.settled} {
		w.Bool(flag)
	}
	encodeError(&w, n.cause)
	encodeError(&w, n.outcome)
	return w
}

func decodeNotice(r wire.Reader) notice {
	return notice{
		started: r.Int(), limit: r.Int(), pieces: r.Int(),
		broken: r.Bool(), returned: r.Bool(), late: r.Bool(), leaving: r.Bool(), settled: r.Bool(),
		cause: decodeError(&r), outcome: decodeError(&r),
	}
}

// A report is another rank's error: its text, and the RankError that it wrapped.
type report struct {
	text   string
	origin *comm.RankError
}

func (r report) Error() string { return r.text }
func (r report) Unwrap() error { return r.origin }

// encodeError takes nil, or an error that wraps a RankError.
func encodeError(w *wire.Writer, err error) {
	origin := outcome.Origin(err)
	if w.Bool(origin != nil); origin != nil {
		w.Int(origin.Rank)
		w.Bool(errors.Is(origin, os.ErrDeadlineExceeded))
		w.Text(clip(fmt.Sprint(origin.Err)))
		w.Text(clip(err.Error()))
	}
}

func decodeError(r *wire.Reader) error {
	if !r.Bool() {
		return nil
	}
	rank, timedOut, cause := r.Int(), r.Bool(), r.Text()
	origin := &comm.RankError{Rank: rank, Err: errors.New(cause)}
	if timedOut {
		origin.Err = silence(cause)
	}
	return report{r.Text(), origin}
}

func clip(text string) string {
	if len(text) <= maxText {
		return text
	}
	return strings.ToValidUTF8(text[:maxText-len("...")], "") + "..."
}
