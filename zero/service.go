package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/host/trace"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// The calls that other ranks treat specially. Any other is a collective call that they only have to match.
const (
	callGather    = "a read of weights"
	callFetchRows = "a read of rows"
	callSendRows  = "the sending of rows' gradients"
	callOffer     = "a backward pass"
	callEnd       = "the end of a backward pass"
	callClose     = "Close"
)

// wait posts a request at the group's rendezvous until it has been served.
func (e *Engine) wait(ctx context.Context, urgency rendezvous.Urgency, call string, body func(*wire.Writer)) ([]rendezvous.Post, error) {
	if e.ranks > 1 {
		defer trace.From(ctx).Begin(trace.Wait, call).End()
	}
	request := rendezvous.Request{Service: e.id, Urgency: urgency, Call: call}
	if call == callEnd {
		request.Failure = e.pass.err
	}
	return e.group.Wait(ctx, request, func() []byte {
		var w wire.Writer
		if urgency >= rendezvous.Idle {
			w.Bool(e.gradient.cleared)
		}
		if body != nil {
			body(&w)
		}
		return w
	})
}

// A status is a rank's post at the end of a pass or in a collective call.
type status struct {
	call    string
	cleared bool
	body    wire.Reader
}

func readStatuses(posts []rendezvous.Post) []status {
	statuses := make([]status, len(posts))
	for rank, post := range posts {
		r := wire.Reader(post.Body)
		cleared := r.Bool()
		statuses[rank] = status{post.Call, cleared, r}
	}
	return statuses
}

// service is the face that an engine shows to the rendezvous.
type service struct{ engine *Engine }

func (s service) Fail(err error) { _ = s.engine.breakIf(err) }

func (s service) Serve(ctx context.Context, due rendezvous.Urgency, posts []rendezvous.Post) error {
	switch e := s.engine; due {
	case rendezvous.Now:
		if err := e.serveGathers(ctx, posts); err != nil {
			return err
		}
		return e.serveErrands(ctx, posts, callFetchRows, e.carryOut)
	case rendezvous.Next:
		e.gradient.begun = true
		return e.serveErrands(ctx, posts, callSendRows, e.carryIn)
	case rendezvous.Soon:
		return e.serveOffers(ctx, posts)
	default:
		return e.endPasses(ctx, readStatuses(posts))
	}
}

// meet starts a collective call. It fails on all ranks if any has a reason to refuse it, or if they differ in the
// terms, which describe its arguments.
func (e *Engine) meet(ctx context.Context, call, terms string, refusal error) error {
	refusal = cmp.Or(refusal, e.betweenPasses())
	posts, err := e.wait(ctx, rendezvous.Together, call, func(w *wire.Writer) {
		w.Fault(refusal)
		w.Text(terms)
	})
	if err != nil {
		return err
	}
	statuses := readStatuses(posts)
	if err := e.group.FirstFault(refusal, func(rank int) error { return statuses[rank].body.Fault() }); err != nil {
		return fmt.Errorf("%s refused: %w", call, err)
	}
	first := statuses[0].body.Text()
	for rank := 1; rank < len(statuses); rank++ {
		if other := statuses[rank].body.Text(); other != first {
			return differ(call, first, rank, other)
		}
	}
	return e.compareClearing(statuses)
}

func (e *Engine) betweenPasses() error {
	if e.pass != nil {
		return errors.New("a backward pass is still open")
	}
	return nil
}

// differ names the first line in which a rank's description of something is not rank 0's.
func differ(what, first string, rank int, other string) error {
	a, b := strings.Split(first, "\n"), strings.Split(other, "\n")
	for len(a) > 1 && len(b) > 1 && a[0] == b[0] {
		a, b = a[1:], b[1:]
	}
	cause := fmt.Sprintf("ranks differ in %s: rank 0 has %s, but rank %d has %s", what, a[0], rank, b[0])
	return &fault.Refusal{Kind: fault.RanksDiffer, Cause: cause, Remedy: "give every rank the same"}
}
