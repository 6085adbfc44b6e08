package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/internal/fault"
)

// An accumulation is what is known of the gradient since the last Step or ZeroGrad, besides its values.
type accumulation struct {
	begun          bool // all ranks know that there may be a gradient
	unsent         bool // at stage 1: a pass has ended since ranks last sent their sums
	means, counted bool // which kinds of pass there were
	count          float64
	given          tensorSet // those that any rank has added to or written
	spoiled        error     // why Step must refuse

	kept    bool    // through a step: see Config.KeepGradient
	unsaved bool    // a pass or a write has added to it since any step
	scale   float64 // the loss scale that it carries, if that may no longer be the scaler's

	// ZeroGrad does not communicate, so ranks compare this later: whether it has dropped anything since they last did.
	cleared bool
}

func (a *accumulation) keep(scale float64) { a.kept, a.unsaved, a.scale = true, false, scale }

func (a *accumulation) spoil(cause error) { a.spoiled = cmp.Or(a.spoiled, cause) }

// refusal returns why the gradient cannot be used, if it cannot.
func (a *accumulation) refusal() error {
	if a.spoiled == nil {
		return nil
	}
	return fmt.Errorf("the gradient is incomplete, so call ZeroGrad first: %w", a.spoiled)
}

// pending returns an error if there is a gradient, which a checkpoint would lose.
func (a *accumulation) pending() error {
	if a.unsaved || a.spoiled != nil {
		return &fault.Refusal{Kind: fault.PendingGradient, Cause: "a gradient is being accumulated, which a checkpoint does not hold", Remedy: "call Step or ZeroGrad first"}
	}
	return nil
}

// ZeroGrad drops the gradient, and with it any failed pass. It touches no memory and does not communicate, but every
// rank must call it between the same passes. None is needed after a Step, unless Config.KeepGradient is set.
func (e *Engine) ZeroGrad() {
	e.group.Lock()
	defer e.group.Unlock()
	if e.pass != nil {
		e.pass.err = cmp.Or(e.pass.err, errors.New("ZeroGrad was called during a backward pass"))
		return
	}
	cleared := e.gradient.cleared || e.gradient.begun
	e.dropGradient()
	e.gradient.cleared = cleared
}

// ZeroGrad drops the gradient of one whole parameter, which a step then leaves alone unless it is given another.
// Unlike [Engine.ZeroGrad], it is collective.
func (p *Param) ZeroGrad(ctx context.Context) error {
	e := p.engine
	return e.call(ctx, func() error {
		refusal := p.trainable()
		if refusal == nil && (p.picks != nil || p.Len() != p.tensor.len) {
			refusal = fmt.Errorf("the gradient of %q can only be dropped whole: WriteGrad can zero some rows", p.Name())
		}
		if err := e.meetOverGradient(ctx, "ZeroGrad", p.describe(), refusal); err != nil {
			return err
		}
		e.gradient.given.remove(p.tensor)
		for _, f := range p.tensor.fragments {
			if s := f.store; s.sheets != nil {
				s.sheets.forget()
			} else {
				s.grad.entries[f.index] = entry{}
			}
		}
		return nil
	})
}

// HasGrad reports whether any rank has given p's parameter a gradient, by WriteGrad or in a pass that has ended.
func (p *Param) HasGrad() bool {
	p.engine.group.Lock()
	defer p.engine.group.Unlock()
	return p.err == nil && p.engine.gradient.given.has(p.tensor)
}

func (e *Engine) dropGradient() {
	e.gradient = accumulation{}
	e.abandon(&e.reducing)
	for _, s := range e.stores {
		switch {
		case s.sheets != nil:
			s.sheets.forget()
		case s.grad != nil:
			s.grad.forget()
			s.dropUnsent()
		}
		if len(s.due) == 0 {
			s.discardSums()
		}
	}
}

// divisor returns what the sum of all that was added is divided by, to give the gradient.
func (e *Engine) divisor() float64 {
	return cmp.Or(e.gradient.count, float64(e.group.Size())) * e.lossScale()
}

// endPasses takes in the passes that ranks have ended. Ranks in other calls made no pass, but learn of these.
func (e *Engine) endPasses(ctx context.Context, statuses []status) error {
	e.itinerary.restart()
	if e.settings.Stage == Stage1 {
		e.gradient.unsent = true
	} else if err := e.reduceAll(ctx); err != nil {
		return err
	}
	var mine error
	if e.pass != nil {
		mine = e.pass.err
	}
	g := &e.gradient
	g.begun = true
	faults, heard := make([]error, len(statuses)), make([]error, len(statuses))
	for rank, s := range statuses {
		switch s.call {
		case callClose:
			faults[rank] = errors.New("it has closed the engine; a rank with no data must go on with empty passes")
			mine = cmp.Or(mine, faults[rank])
		case callEnd:
			if faults[rank] = s.body.Fault(); s.body.Bool() {
				faults[rank], heard[rank] = nil, faults[rank]
			}
			given, counted, count := tensorSet(s.body.Bytes()), s.body.Bool(), math.Float64frombits(s.body.Uint())
			added := len(given) > 0
			g.given.merge(given)
			g.means, g.counted, g.count = g.means || added && !counted, g.counted || counted, g.count+count
			g.unsaved = g.unsaved || added || counted
		}
	}
	if cmp.Or(faults...) == nil { // a rank that only heard of a failure is blamed if no other owns up to one
		faults = heard
	}
	err := cmp.Or(e.group.FirstFault(mine, func(rank int) error { return faults[rank] }), e.compareClearing(statuses))
	if err == nil && g.means && g.counted {
		err = errors.New("sums and means are mixed: a pass called Count in a step where another pass, or WriteGrad, gave a mean")
	}
	if err != nil {
		g.spoil(err)
		return fmt.Errorf("backward pass failed: %w", err)
	}
	return nil
}

// compareClearing spoils the gradient if only some ranks have dropped their shards of it.
func (e *Engine) compareClearing(statuses []status) error {
	e.gradient.cleared = false
	did := slices.IndexFunc(statuses, func(s status) bool { return s.cleared })
	didNot := slices.IndexFunc(statuses, func(s status) bool { return !s.cleared })
	if did < 0 || didNot < 0 {
		return nil
	}
	err := fmt.Errorf("rank %d called ZeroGrad and rank %d did not", did, didNot)
	e.gradient.begun = true
	e.gradient.spoil(err)
	return err
}
