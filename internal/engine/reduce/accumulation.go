package reduce

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// An Accumulation is what is known of the gradient since the last Step or ZeroGrad, besides its values.
type Accumulation struct {
	Begun  bool             // all ranks know that there may be a gradient
	Unsent bool             // at stage 1: a pass has ended since ranks last sent their sums
	Given  engine.TensorSet // those that any rank has added to or written
	Count  float64          // of samples, in the passes that counted them
	Scale  float64          // the loss scale that it carries, if that may no longer be the scaler's

	means, counted bool  // which kinds of pass there were
	unsaved        bool  // a pass or a write has added to it since any step
	spoiled        error // why Step must refuse

	// ZeroGrad does not communicate, so ranks compare this later: whether it has dropped anything since they last did.
	cleared bool
}

// Keep has the gradient outlast a step, with the loss scale that it carries.
func (a *Accumulation) Keep(scale float64) { a.unsaved, a.Scale = false, scale }

// Written records a WriteGrad. It stands for a mean, unless passes have counted samples.
func (a *Accumulation) Written(t *engine.Tensor) {
	a.Begun, a.unsaved, a.means = true, true, a.Count == 0
	a.Given.Add(t.Index)
}

func (a *Accumulation) spoil(cause error) { a.spoiled = cmp.Or(a.spoiled, cause) }

// Incomplete returns why the gradient cannot be used, if it cannot.
func (a *Accumulation) Incomplete() error {
	if a.spoiled == nil {
		return nil
	}
	return fmt.Errorf("the gradient is incomplete, so call ZeroGrad first: %w", a.spoiled)
}

// Unsaved returns an error if there is a gradient, which a checkpoint would lose.
func (a *Accumulation) Unsaved() error {
	if a.unsaved || a.spoiled != nil {
		return &fault.Refusal{Kind: fault.PendingGradient, Cause: "a gradient is being accumulated, which a checkpoint does not hold", Remedy: "call Step or ZeroGrad first"}
	}
	return nil
}

// ZeroGrad is Reset at the caller's request, which every rank must make between the same passes.
func (r *Reducer) ZeroGrad() {
	cleared := r.cleared || r.Begun
	r.Reset()
	r.cleared = cleared
}

// Flush sends the sums that stage 1 has kept, so that the whole gradient is in its shards. All ranks must call it together.
func (r *Reducer) Flush(ctx context.Context) error {
	if !r.Unsent {
		return nil
	}
	r.Unsent = false
	return r.reduceAll(ctx)
}

// The calls that the end of a pass treats specially. In any other collective call a rank has just made no pass.
const (
	callEnd   = "the end of a backward pass"
	CallClose = "Close"
)

// WriteStatus begins the body of a post at the end of a pass, or in a collective call.
func (r *Reducer) WriteStatus(w *wire.Writer) { w.Bool(r.cleared) }

// CompareStatuses spoils the gradient if only some ranks have dropped their shards of it.
func (r *Reducer) CompareStatuses(posts []rendezvous.Post) error {
	r.cleared = false
	cleared := func(post rendezvous.Post) bool { return new(wire.Reader(post.Body)).Bool() }
	did, didNot := slices.IndexFunc(posts, cleared), slices.IndexFunc(posts, func(post rendezvous.Post) bool { return !cleared(post) })
	if did < 0 || didNot < 0 {
		return nil
	}
	err := fmt.Errorf("rank %d called ZeroGrad and rank %d did not", did, didNot)
	r.Begun = true
	r.spoil(err)
	return err
}

// EndPass waits until every other rank has ended its own pass, or is in a collective call.
func (r *Reducer) EndPass(ctx context.Context, pass *engine.Pass) error {
	err := r.peers.Ask(ctx, rendezvous.Request{Urgency: rendezvous.Idle, Call: callEnd, Failure: pass.Err}, func(w *wire.Writer) {
		_, secondHand := errors.AsType[*rendezvous.RankError](pass.Err)
		r.WriteStatus(w)
		w.Bool(secondHand)
		w.Bytes(pass.Given)
		w.Bool(pass.Counted)
		w.Uint(math.Float64bits(pass.Count))
	})
	r.spoil(err)
	return err
}

// ServePassEnds takes in the passes that ranks have ended. Ranks in other calls made no pass, but learn of these.
func (r *Reducer) ServePassEnds(ctx context.Context, posts []rendezvous.Post) error {
	if r.shards.Stage == 1 {
		r.Unsent = true
	} else if err := r.reduceAll(ctx); err != nil {
		return err
	}
	var mine error
	if pass := r.peers.Life.Pass(); pass != nil {
		mine = pass.Err
	}
	r.Begun = true
	failures, heard := make([]error, len(posts)), make([]error, len(posts))
	for rank := range r.peers.Requests(posts, CallClose) {
		failures[rank] = errors.New("it has closed the engine; a rank with no data must go on with empty passes")
		mine = cmp.Or(mine, failures[rank])
	}
	for rank, body := range r.peers.Requests(posts, callEnd) {
		if _, secondHand := body.Bool(), body.Bool(); secondHand {
			heard[rank] = posts[rank].Failure
		} else {
			failures[rank] = posts[rank].Failure
		}
		given, counted, count := engine.TensorSet(body.Bytes()), body.Bool(), math.Float64frombits(body.Uint())
		added := len(given) > 0
		r.Given.Merge(given)
		r.means, r.counted, r.Count = r.means || added && !counted, r.counted || counted, r.Count+count
		r.unsaved = r.unsaved || added || counted
	}
	if cmp.Or(failures...) == nil { // A rank that only heard of a failure is blamed if no other has one of its own.
		failures = heard
	}
	err := cmp.Or(r.peers.FirstFault(mine, func(rank int) error { return failures[rank] }), r.CompareStatuses(posts))
	if err == nil && r.means && r.counted {
		err = errors.New("sums and means are mixed: a pass called Count in a step where another pass, or WriteGrad, gave a mean")
	}
	if r.spoil(err); err != nil {
		return fmt.Errorf("backward pass failed: %w", err)
	}
	return nil
}
