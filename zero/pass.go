package zero

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/ranks/rendezvous"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A Pass is one backward pass. Its methods may be called from any goroutine until it ends.
type Pass struct {
	engine *Engine
	ctx    context.Context // Begin's; hooks that add gradients have none of their own

	given   tensorSet
	counted bool
	count   float64 // so that no sum of counts overflows
	loans   map[*tensor][]*Loan
	err     error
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
	pass := &Pass{engine: e, ctx: ctx, loans: map[*tensor][]*Loan{}}
	err := e.call(ctx, func() error {
		if e.pass != nil {
			return errors.New("a backward pass is already open: End it first")
		}
		e.pass = pass
		return nil
	})
	if err != nil {
		return nil, err
	}
	return pass, nil
}

// Add adds a gradient, of any floating type and on any device, to a parameter or to some of its rows. It may be called
// any number of times for one parameter. The gradient is of the loss times [Engine.LossScale].
//
// A gradient that does not suit the parameter is refused, and changes nothing.
func (p *Pass) Add(param *Param, grad device.Buffer) error {
	return p.call(func() error {
		if err := p.accepts(param); err != nil {
			return err
		}
		if err := param.matchFloats("the gradient", grad); err != nil {
			return err
		}
		return p.add(param, grad)
	})
}

func (p *Pass) add(param *Param, grad device.Buffer) error {
	p.given.add(param.tensor)
	if param.tensor.Kind == Sparse {
		return p.engine.sendRows(p.ctx, param, grad)
	}
	for _, part := range param.parts {
		if err := p.engine.deposit(p.ctx, part, part.of(grad)); err != nil {
			return err
		}
	}
	return nil
}

// Count says that this pass's gradients are sums over n more samples or tokens, and not means. Step then divides by the
// total count of all passes and ranks, instead of by the number of ranks. Either every pass of a step that adds a
// gradient calls Count, or none does.
func (p *Pass) Count(n int) {
	if n < 0 {
		p.Fail(fmt.Errorf("a pass cannot count %d samples", n))
		return
	}
	p.engine.group.Lock()
	defer p.engine.group.Unlock()
	p.counted, p.count = true, p.count+float64(n)
}

// Fail makes End return err on all ranks, unless it is nil. After a failed pass, Step refuses until ZeroGrad.
func (p *Pass) Fail(err error) {
	p.engine.group.Lock()
	defer p.engine.group.Unlock()
	p.err = cmp.Or(p.err, err)
}

// End closes the pass, once every other rank has ended its own or is waiting in a collective call of this engine.
// So a rank may make fewer passes than the others, if its next call that communicates is one of those, such as Step.
//
// If ctx has ended, the pass fails. A rank that is not alone then leaves the group, since it may not wait to tell the others.
func (p *Pass) End(ctx context.Context) error {
	e := p.engine
	e.group.Lock()
	defer e.group.Unlock()
	if e.pass != p {
		return errEnded
	}
	defer func() { e.pass, e.told = nil, e.broken != nil }()
	p.dropLoans()
	if err := e.group.Ended(ctx); err != nil && e.ranks == 1 {
		p.err, ctx = cmp.Or(p.err, err), context.WithoutCancel(ctx)
	}
	if err := cmp.Or(e.usable(ctx), e.group.Alive(ctx)); err != nil {
		if errors.Is(p.err, err) {
			return p.err // it says what the pass was doing
		}
		return err
	}
	_, err := e.wait(ctx, rendezvous.Idle, callEnd, func(w *wire.Writer) {
		_, hearsay := errors.AsType[*rendezvous.RankError](p.err)
		w.Fault(p.err)
		w.Bool(hearsay)
		w.Bytes(p.given)
		w.Bool(p.counted)
		w.Uint(math.Float64bits(p.count))
	})
	if err != nil {
		e.gradient.spoil(err)
	}
	return err
}

var errEnded = errors.New("the backward pass has ended")

func (p *Pass) call(body func() error) error {
	return p.engine.call(p.ctx, func() error {
		if p.engine.pass != p {
			return errEnded
		}
		return body()
	})
}

// accepts returns an error unless a gradient may be added to param now.
func (p *Pass) accepts(param *Param) error {
	if param == nil {
		return errors.New("the parameter is nil")
	}
	if param.engine != p.engine {
		return fmt.Errorf("%q belongs to another engine", param.Name())
	}
	for _, loan := range p.loans[param.tensor] {
		if param.tensor.Kind != Sparse && loan.param.span.Intersect(param.span).Len() > 0 {
			return fmt.Errorf("the gradient of %q is on loan: Commit that first", param.Name())
		}
	}
	return param.trainable()
}
