package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
	"github.com/zeroshard/zeroshard/internal/fault"
)

// A Pass is one backward pass. Its methods may be called from any goroutine until it ends.
type Pass struct {
	engine *Engine
	ctx    context.Context // Begin's; hooks that add gradients have none of their own
	record engine.Pass
	loans  map[*engine.Tensor][]*Loan // nil once the pass has ended
}

// Backward runs body between Begin and End. An error, a panic or runtime.Goexit in body fails the pass on all ranks.
func (e *Engine) Backward(ctx context.Context, body func(*Pass) error) (err error) {
	pass, err := e.Begin(ctx)
	if err != nil {
		return err
	}
	err = errors.New("its goroutine exited") // stands unless body returns
	defer func() {
		pass.Fail(err)
		err = pass.End(ctx)
	}()
	return fault.Recover(func() error { return body(pass) })
}

// Begin opens a pass, for callers that cannot wrap it in a function. An engine has one open at a time.
// The context governs the pass's Add, Borrow and Commit.
func (e *Engine) Begin(ctx context.Context) (*Pass, error) {
	pass := &Pass{engine: e, ctx: ctx, loans: map[*engine.Tensor][]*Loan{}}
	if err := e.call(ctx, func() error { return e.peers.Life.Begin(&pass.record) }); err != nil {
		return nil, err
	}
	return pass, nil
}

// Add adds a gradient, of any floating type and on any device, to a parameter or to some of its rows. It may be called
// any number of times for one parameter. The gradient is of the loss times [Engine.LossScale].
//
// A gradient that does not suit the parameter is refused, and changes nothing.
func (p *Pass) Add(param *Param, grad device.Buffer) error {
	return p.engine.call(p.ctx, func() error {
		if err := p.accepts(param); err != nil {
			return err
		}
		if err := param.matchFloats("the gradient", grad); err != nil {
			return err
		}
		p.record.Given.Add(param.sel.Tensor.Index)
		return param.access.AddGrad(p.ctx, param.sel, grad)
	})
}

// Count says that this pass's gradients are sums over n more samples or tokens, and not means. Step then divides by the
// total count of all passes and ranks, instead of by the number of ranks. Either every pass of a step that adds a
// gradient calls Count, or none does.
func (p *Pass) Count(n int) {
	if n < 0 {
		p.Fail(fmt.Errorf("a pass cannot count %d samples", n))
		return
	}
	p.engine.peers.Lock()
	defer p.engine.peers.Unlock()
	p.record.Counted, p.record.Count = true, p.record.Count+float64(n)
}

// Fail makes End return err on all ranks, unless it is nil. After a failed pass, Step refuses until ZeroGrad.
func (p *Pass) Fail(err error) {
	p.engine.peers.Lock()
	defer p.engine.peers.Unlock()
	p.record.Fail(err)
}

// End closes the pass, once every other rank has ended its own or is waiting in a collective call of this engine.
// So a rank may make fewer passes than the others, if its next call that communicates is one of those, such as Step.
//
// If ctx has ended, the pass fails. A rank that is not alone then leaves the group, since it may not wait to tell the others.
func (p *Pass) End(ctx context.Context) error {
	peers := p.engine.peers
	peers.Lock()
	if p.loans == nil {
		peers.Unlock()
		return errEnded
	}
	defer p.engine.unlock()
	defer peers.Life.End(&p.record)
	p.dropLoans()
	if err := peers.Ended(ctx); err != nil && peers.Size() == 1 {
		p.record.Fail(err)
		ctx = context.WithoutCancel(ctx)
	}
	if err := cmp.Or(p.open(), peers.Alive(ctx)); err != nil {
		if errors.Is(p.record.Err, err) {
			return p.record.Err // it says what the pass was doing
		}
		return err
	}
	return p.engine.reducer.EndPass(ctx, &p.record)
}

var errEnded = errors.New("the backward pass has ended")

// open returns an error unless the engine works, and this is its pass.
func (p *Pass) open() error {
	life := &p.engine.peers.Life
	if life.Err() == nil && life.Pass() != &p.record {
		return errEnded
	}
	return life.Err()
}

// accepts returns an error unless a gradient may be added to param now.
func (p *Pass) accepts(param *Param) error {
	switch err := p.open(); {
	case err != nil:
		return err
	case param == nil:
		return errors.New("the parameter is nil")
	case param.engine != p.engine:
		return fmt.Errorf("%q belongs to another engine", param.Name())
	}
	for _, l := range p.loans[param.sel.Tensor] {
		if l.loan.Reserved.Intersect(param.sel.Span).Len() > 0 {
			return fmt.Errorf("the gradient of %q is on loan: Commit that first", param.Name())
		}
	}
	return param.trainable()
}
