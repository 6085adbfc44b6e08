package engine

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
)

// ErrClosed is the error of an engine that is [Closed].
var ErrClosed = errors.New("the engine is closed")

// A State is where an engine is in its life.
type State int32

const (
	// Idle engines take any call.
	Idle State = iota
	// InPass engines have a backward pass open, and refuse collective calls.
	InPass
	// Broken engines have met an error that leaves their state in doubt, and which no call has returned yet.
	// That ends any pass. Only Load, Close and Abort work.
	Broken
	// Reported is Broken, once a call has returned the cause.
	Reported
	// Closed engines have given up their memory.
	Closed
)

var legal = [...][]State{
	Idle:     {InPass, Broken},
	InPass:   {Idle, Broken},
	Broken:   {Reported, Idle},
	Reported: {Idle},
}

// A Lifecycle says which calls are legal. Only Close and Closed may be called without the lock.
type Lifecycle struct {
	state atomic.Int32
	pass  *Pass // while InPass
	cause error // while Broken or Reported
}

// A Pass is what one rank has done in one backward pass.
type Pass struct {
	Given   TensorSet
	Counted bool
	Count   float64 // so that no sum of counts overflows
	Err     error
}

// Fail records the first error.
func (p *Pass) Fail(err error) { p.Err = cmp.Or(p.Err, err) }

// State returns the engine's.
func (l *Lifecycle) State() State { return State(l.state.Load()) }

// become does nothing once the engine is closed, which Abort may do at any moment.
func (l *Lifecycle) become(next State, pass *Pass, cause error) {
	now := l.State()
	if now != Closed && !slices.Contains(legal[now], next) {
		panic(fmt.Sprintf("an engine in state %d cannot enter state %d", now, next))
	}
	if now != Closed && l.state.CompareAndSwap(int32(now), int32(next)) {
		l.pass, l.cause = pass, cause
	}
}

// Err returns why the engine does not work, if it does not.
func (l *Lifecycle) Err() error {
	if l.State() == Closed {
		return ErrClosed
	}
	return l.cause
}

// Pass returns the pass that is open, or nil.
func (l *Lifecycle) Pass() *Pass { return l.pass }

// BetweenPasses returns an error if a pass is open.
func (l *Lifecycle) BetweenPasses() error {
	if l.State() == InPass {
		return errors.New("a backward pass is still open")
	}
	return nil
}

// Begin opens a pass, in an engine that works.
func (l *Lifecycle) Begin(pass *Pass) error {
	if l.State() == InPass {
		return errors.New("a backward pass is already open: End it first")
	}
	l.become(InPass, pass, nil)
	return nil
}

// End closes a pass, unless a break has ended it.
func (l *Lifecycle) End(pass *Pass) {
	if l.pass == pass {
		l.become(Idle, nil, nil)
	}
}

// BreakIf breaks the engine for an error that all ranks know of, and returns it.
func (l *Lifecycle) BreakIf(err error) error {
	if err != nil && l.Err() == nil {
		l.become(Broken, nil, err)
	}
	return err
}

// Report is called at the end of each call that returns an error if the engine is broken.
func (l *Lifecycle) Report() {
	if l.State() == Broken {
		l.become(Reported, nil, l.cause)
	}
}

// Mend makes a broken engine work again, for a load that replaces all its state.
func (l *Lifecycle) Mend() {
	if l.cause != nil {
		l.become(Idle, nil, nil)
	}
}

// Close ends the engine's life, and returns the state that it was in.
func (l *Lifecycle) Close() (was State) { return State(l.state.Swap(int32(Closed))) }
