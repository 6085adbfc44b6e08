package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/engine/gather"
	"github.com/zeroshard/zeroshard/internal/engine/perturb"
	"github.com/zeroshard/zeroshard/internal/engine/reduce"
	"github.com/zeroshard/zeroshard/internal/engine/sparse"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
)

// An Engine is one rank's part of a sharded optimizer.
type Engine struct {
	settings
	params []*Param
	byName map[string]*Param
	files  checkpoint.FS // nil, but in tests
	leases atomic.Int64
	loans  int // that have not ended

	// These and the stepper are its parts, which the peers' lock guards. Package internal/engine says what each owns.
	peers     *engine.Peers
	shards    *engine.Shards
	gatherer  *gather.Gatherer
	reducer   *reduce.Reducer
	perturber *perturb.Perturber
}

// ErrClosed is the error of using an engine after Close or Abort.
var ErrClosed = engine.ErrClosed

// Params returns the parameters, in the order of their specs.
func (e *Engine) Params() []*Param { return slices.Clone(e.params) }

// Param returns the parameter of the given name. If there is none, [Param.Err] says so, as does any use of the result.
func (e *Engine) Param(name string) *Param {
	if p := e.byName[name]; p != nil {
		return p
	}
	return &Param{engine: e, sel: engine.Selection{Tensor: &engine.Tensor{Name: name}}, err: fmt.Errorf("the engine has no parameter %q", name)}
}

// Group returns the ranks that the engine is shared among.
func (e *Engine) Group() comm.Group { return comm.Group(e.peers.Handle()) }

// Device returns the device whose memory leases and loans are in.
func (e *Engine) Device() device.Device { return e.shards.On }

// Wait returns when the updates of earlier steps are done, with the error of any that failed.
func (e *Engine) Wait(ctx context.Context) error {
	return e.call(ctx, func() error { return e.peers.FailIf(cmp.Or(e.shards.FinishUpdates(ctx), e.shards.On.Wait())) })
}

// Close serves the other ranks until they close too, and frees the engine's memory, even if it fails. It is
// collective, unless the engine has failed; then it returns the cause, if no other call has. A second call does nothing.
func (e *Engine) Close(ctx context.Context) (err error) {
	e.peers.Lock()
	defer e.peers.Unlock()
	switch e.peers.Life.State() {
	case engine.Closed:
		return nil
	case engine.Broken:
		err = e.peers.Life.Err()
	case engine.Idle, engine.InPass:
		if err = cmp.Or(e.shards.FinishUpdates(ctx), e.shards.On.Wait()); err == nil {
			err = e.peers.Ask(ctx, rendezvous.Request{Urgency: rendezvous.Together, Call: reduce.CallClose}, e.reducer.WriteStatus)
		}
		err = errors.Join(e.peers.FailIf(err), e.shards.On.Wait())
	}
	e.peers.Life.Close()
	e.release()
	if n := e.leases.Load(); n > 0 && err == nil {
		return fmt.Errorf("the engine closed with %d leases held: their memory stays until they are released", n)
	}
	return err
}

// Abort frees the engine's memory without waiting for anything, and makes the engine fail on the other ranks.
// It does nothing after Close, so it can be deferred.
func (e *Engine) Abort() {
	if e.peers.Life.Close() == engine.Closed {
		return
	}
	e.peers.Announce(e.peers.Service, errors.New("it aborted the engine"))
	finish := func() {
		defer e.peers.Unlock()
		e.release()
	}
	switch {
	case !e.peers.TryLock(): // another goroutine is in a call, and may be using the memory
		go func() {
			e.peers.Lock()
			finish()
		}()
	case e.gatherer.Prefetching() || e.reducer.Reducing(): // or the transport may
		go finish()
	default:
		finish()
	}
}

// release gives up all memory but that of the caller's leases and loans.
func (e *Engine) release() {
	e.peers.Unregister(e.peers.Service)
	e.gatherer.Close()
	e.reducer.Abandon()
	e.perturber.Close()
	e.shards.Close()
}

// call runs the body of a public method, if the engine still works.
func (e *Engine) call(ctx context.Context, body func() error) error {
	e.peers.Lock()
	defer e.unlock()
	if err := cmp.Or(e.peers.Life.Err(), e.peers.Ended(ctx)); err != nil {
		return err
	}
	return body()
}

// unlock ends a call that returns an error if the engine is broken.
func (e *Engine) unlock() {
	e.peers.Life.Report()
	e.peers.Unlock()
}

// locked returns the result of a public method that works in any state.
func locked[T any](e *Engine, body func() T) T {
	e.peers.Lock()
	defer e.peers.Unlock()
	return body()
}

// meet starts a collective call. It fails on all ranks if any has a reason to refuse it, or if they differ in the
// terms, which describe its arguments.
func (e *Engine) meet(ctx context.Context, call, terms string, refusal error) error {
	posts, err := e.peers.Handshake(ctx, rendezvous.Request{Call: call, Terms: terms, Failure: refusal}, e.reducer.WriteStatus)
	if err != nil {
		return err
	}
	return e.reducer.CompareStatuses(posts)
}

// meetOverGradient starts a collective call that needs the whole gradient in its shards.
func (e *Engine) meetOverGradient(ctx context.Context, call, terms string, refusal error) error {
	if err := e.meet(ctx, call, terms, cmp.Or(refusal, e.reducer.Incomplete())); err != nil {
		return err
	}
	return e.reducer.Flush(ctx)
}

// unleased returns an error if the weights must not change now.
func (e *Engine) unleased() error {
	if n := e.leases.Load(); n > 0 {
		return fmt.Errorf("weights cannot change while they are leased: release every lease first (%d held)", n)
	}
	return nil
}

// service is the face that an engine shows to the rendezvous. It hands each round to the part that it concerns.
type service struct {
	life     *engine.Lifecycle
	gatherer *gather.Gatherer
	reducer  *reduce.Reducer
	rows     sparse.Exchange
}

func (s service) Fail(err error) { _ = s.life.BreakIf(err) }

func (s service) Serve(ctx context.Context, due rendezvous.Urgency, posts []rendezvous.Post) error {
	switch due {
	case rendezvous.Now:
		if err := s.gatherer.Serve(ctx, posts); err != nil {
			return err
		}
		return s.rows.ServeReads(ctx, posts)
	case rendezvous.Next:
		s.reducer.Begun = true
		return s.rows.ServeAdds(ctx, posts)
	case rendezvous.Soon:
		return s.reducer.ServeOffers(ctx, posts)
	default:
		s.gatherer.EndPass()
		return s.reducer.ServePassEnds(ctx, posts)
	}
}
