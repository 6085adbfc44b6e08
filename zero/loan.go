package zero

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine"
)

// A Loan is memory of the engine's for a gradient to be written in. It counts against the budget.
type Loan struct {
	pass   *Pass
	tensor *engine.Tensor
	pins   chunk.Pins
	loan   engine.Loan // zero once it is over
}

// Borrow lends a float32 buffer for param's gradient. The caller overwrites all of it and calls Commit, to the same
// effect as Add. Where it can be, the buffer is the chunk's own, which saves a copy: see [Param.Slabs].
//
// A loan that is still open at End fails the pass.
func (p *Pass) Borrow(param *Param) (*Loan, error) {
	e := p.engine
	l := &Loan{pass: p, pins: chunk.Pins{Account: e.shards.Callers}}
	err := e.call(p.ctx, func() (err error) {
		if err := p.accepts(param); err != nil {
			return err
		}
		if l.loan, err = param.access.LendGrad(p.ctx, param.sel, &l.pins); l.pins.Err != nil {
			return fmt.Errorf("borrowing the gradient of %q: %w", param.Name(), e.peers.CallerError(l.pins.Err))
		}
		if err != nil {
			return err
		}
		l.tensor, e.loans = param.sel.Tensor, e.loans+1
		p.record.Given.Add(l.tensor.Index)
		p.loans[l.tensor] = append(p.loans[l.tensor], l)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// Buffer returns the memory to write the gradient in. Its values are undefined, and it is valid until Commit.
func (l *Loan) Buffer() device.Buffer {
	return locked(l.pass.engine, func() device.Buffer { return l.loan.Buffer })
}

// Commit hands the gradient over, and ends the loan even if it fails.
func (l *Loan) Commit() error {
	p := l.pass
	p.engine.peers.Lock()
	defer p.engine.unlock()
	if l.loan.Commit == nil {
		return fmt.Errorf("the loan of the gradient of %q is over", l.tensor.Name)
	}
	defer l.end()
	p.loans[l.tensor] = slices.DeleteFunc(p.loans[l.tensor], func(other *Loan) bool { return other == l })
	if err := cmp.Or(p.open(), p.engine.peers.Ended(p.ctx)); err != nil {
		p.record.Fail(err) // The gradient is lost.
		return err
	}
	return l.loan.Commit()
}

func (l *Loan) end() {
	if l.pins.Release(); l.loan.Release != nil {
		l.loan.Release()
	}
	l.loan = engine.Loan{}
	l.pass.engine.loans--
}

// dropLoans takes back the loans that were never committed, and fails the pass if there are any.
func (p *Pass) dropLoans() {
	for t, loans := range p.loans {
		for _, l := range loans {
			p.record.Fail(fmt.Errorf("the gradient of %q was borrowed and never committed", t.Name))
			l.end()
		}
	}
	p.loans = nil
}
