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
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/offload"
)

// An Engine is one rank's part of a sharded optimizer.
type Engine struct {
	// These do not change after New.
	*layout
	group   *rendezvous.Member
	id      rendezvous.ServiceID
	pool    *offload.Pool
	on      device.Device
	work    *offload.Account // owns the pages, and pins them for the engine's own work
	callers *offload.Account // pins them for leases and loans
	params  []*Param
	byName  map[string]*Param
	files   checkpoint.FS // nil, but in tests

	leases atomic.Int64
	ended  atomic.Bool // by Close or Abort

	// The group's lock guards the rest.
	broken   error // why nothing but Load works any more
	told     bool  // a call has returned that error
	pass     *Pass // the open one
	gradient accumulation
	landing  device.Buffer // of the gather or the errand that this rank is waiting for
	steps    int
	skips    int // in a row

	gathered            []gathered // the least recently used first
	itinerary           itinerary
	gathering, reducing flight
}

// ErrClosed is the error of using an engine after Close or Abort.
var ErrClosed = errors.New("the engine is closed")

// Params returns the parameters, in the order of their specs.
func (e *Engine) Params() []*Param { return slices.Clone(e.params) }

// Param returns the parameter of the given name. If there is none, [Param.Err] says so, as does any use of the result.
func (e *Engine) Param(name string) *Param {
	if p := e.byName[name]; p != nil {
		return p
	}
	return &Param{engine: e, tensor: &tensor{Spec: Spec{Name: name}}, err: fmt.Errorf("the engine has no parameter %q", name)}
}

// Group returns the ranks that the engine is shared among.
func (e *Engine) Group() comm.Group { return comm.Group(e.group.Handle()) }

// Device returns the device whose memory leases and loans are in.
func (e *Engine) Device() device.Device { return e.on }

// Wait returns when the updates of earlier steps are done, with the error of any that failed.
func (e *Engine) Wait(ctx context.Context) error {
	return e.call(ctx, func() error { return e.failIf(e.drain(ctx)) })
}

func (e *Engine) drain(ctx context.Context) error { return cmp.Or(e.catchUpAll(ctx), e.on.Wait()) }

// Close serves the other ranks until they close too, and frees the engine's memory, even if it fails. It is
// collective, unless the engine has failed; then it returns the cause, if no other call has. A second call does nothing.
func (e *Engine) Close(ctx context.Context) error {
	e.group.Lock()
	defer e.group.Unlock()
	if e.ended.Load() {
		return nil
	}
	defer e.release()
	var err error
	if e.broken == nil {
		if err = e.drain(ctx); err == nil {
			_, err = e.wait(ctx, rendezvous.Together, callClose, nil)
		}
		if err == nil {
			e.broken = ErrClosed
		}
		err = e.failIf(errors.Join(err, e.on.Wait()))
	} else if !e.told {
		err = e.broken
	}
	e.ended.Store(true)
	if n := e.leases.Load(); n > 0 && err == nil {
		return fmt.Errorf("the engine closed with %d leases held: their memory stays until they are released", n)
	}
	return err
}

// Abort frees the engine's memory without waiting for anything, and makes the engine fail on the other ranks.
// It does nothing after Close, so it can be deferred.
func (e *Engine) Abort() {
	if e.ended.Swap(true) {
		return
	}
	e.group.Announce(e.id, errors.New("it aborted the engine"))
	finish := func() {
		defer e.group.Unlock()
		e.release()
	}
	switch {
	case !e.group.TryLock(): // another goroutine is in a call, and may be using the memory
		go func() {
			e.group.Lock()
			finish()
		}()
	case e.gathering.wait != nil || e.reducing.wait != nil: // or the transport may
		go finish()
	default:
		finish()
	}
}

// release gives up all memory but that of the caller's leases and loans.
func (e *Engine) release() {
	e.broken = ErrClosed
	e.group.Unregister(e.id)
	e.abandon(&e.gathering)
	e.abandon(&e.reducing)
	for len(e.gathered) > 0 {
		e.forgetGathered(e.gathered[0].store)
	}
	e.work.Close()
	e.callers.Close()
}

// call runs the body of a public method, if the engine still works.
func (e *Engine) call(ctx context.Context, body func() error) error {
	e.group.Lock()
	defer e.unlock()
	if err := e.usable(ctx); err != nil {
		return err
	}
	return body()
}

// unlock ends a call that returns an error if the engine is broken.
func (e *Engine) unlock() {
	e.told = e.broken != nil
	e.group.Unlock()
}

func (e *Engine) usable(ctx context.Context) error {
	if e.ended.Load() {
		return ErrClosed
	}
	if e.broken != nil {
		return e.broken
	}
	return e.group.Ended(ctx)
}

// failIf breaks the engine on all ranks if this rank alone has met an error, such as a disk's.
func (e *Engine) failIf(err error) error {
	if err != nil && e.broken == nil {
		e.group.Announce(e.id, err)
		e.broken = err
	}
	return err
}

// agree breaks the engine on all ranks if any of them has an error. All must call it together.
func (e *Engine) agree(ctx context.Context, mine error) error {
	return e.breakIf(e.group.Agree(ctx, mine))
}

// breakIf breaks the engine for an error that all ranks know of.
func (e *Engine) breakIf(err error) error {
	if e.broken == nil {
		e.broken = err
	}
	return err
}
