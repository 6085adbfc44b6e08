package zero

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
)

// A Loan is memory of the engine's for a gradient to be written in. It counts against the budget.
type Loan struct {
	pass   *Pass
	param  *Param
	pins   pins
	buffer device.Buffer
	outbox *outbox      // that the buffer lies in, if it does
	commit func() error // nil once the loan is over
}

// Borrow lends a float32 buffer for param's gradient. The caller overwrites all of it and calls Commit, to the same
// effect as Add. Where it can be, the buffer is the chunk's own, which saves a copy: see [Param.Slabs].
//
// A loan that is still open at End fails the pass.
func (p *Pass) Borrow(param *Param) (*Loan, error) {
	e := p.engine
	l := &Loan{pass: p, param: param, pins: pins{account: e.callers}}
	err := p.call(func() error {
		if err := p.accepts(param); err != nil {
			return err
		}
		if err := l.lend(); err != nil {
			return err
		}
		if l.pins.err != nil {
			return fmt.Errorf("borrowing the gradient of %q: %w", param.Name(), e.refuse(l.pins.err))
		}
		p.given.add(param.tensor)
		p.loans[param.tensor] = append(p.loans[param.tensor], l)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// lend sets the loan's buffer, and what committing it takes, unless its pins fail.
func (l *Loan) lend() error {
	parts := l.param.parts
	if len(parts) == 1 {
		switch p := parts[0]; {
		case p.store.outbox != nil:
			return l.lendOutbox(p)
		case p.span == p.Range && p.store.local.state(p.fragment) == absent:
			return l.lendSums(p)
		}
	}
	l.buffer = l.pins.scratch(l.param.span, device.Float32).buffer
	l.commit = func() error { return l.pass.add(l.param, l.buffer) }
	return nil
}

func (l *Loan) lendOutbox(p part) error {
	e := l.pass.engine
	if err := e.makeRoom(l.pass.ctx, p, device.Float32); err != nil {
		return err
	}
	if values := l.pins.write(&p.store.outbox.plane); l.pins.err == nil {
		l.buffer, l.outbox = values.at(p.span), p.store.outbox
		l.outbox.loans++
		l.commit = func() error { return e.post(l.pass.ctx, p) }
	}
	return nil
}

func (l *Loan) lendSums(p part) error {
	if e := l.pass.engine; e.failIf(e.catchUp(l.pass.ctx, p.store)) != nil {
		return e.broken
	}
	if values := l.pins.write(&p.store.local.plane); l.pins.err == nil {
		l.buffer = values.at(p.span)
		l.commit = func() error {
			p.store.local.measure(l.pass.engine.on, values, p.fragment)
			return nil
		}
	}
	return nil
}

// Buffer returns the memory to write the gradient in. Its values are undefined, and it is valid until Commit.
func (l *Loan) Buffer() device.Buffer {
	l.pass.engine.group.Lock()
	defer l.pass.engine.group.Unlock()
	return l.buffer
}

// Commit hands the gradient over, and ends the loan even if it fails.
func (l *Loan) Commit() error {
	p, t := l.pass, l.param.tensor
	p.engine.group.Lock()
	defer p.engine.unlock()
	if l.commit == nil {
		return fmt.Errorf("the loan of the gradient of %q is over", t.Name)
	}
	defer l.end()
	if p.loans[t] = slices.DeleteFunc(p.loans[t], func(other *Loan) bool { return other == l }); len(p.loans[t]) == 0 {
		delete(p.loans, t)
	}
	if err := p.engine.usable(p.ctx); err != nil {
		p.err = cmp.Or(p.err, err) // The gradient is lost.
		return err
	}
	return l.commit()
}

func (l *Loan) end() {
	if l.pins.release(); l.outbox != nil {
		l.outbox.release()
	}
	l.buffer, l.commit = device.Buffer{}, nil
}

// dropLoans takes back the loans that were never committed, and fails the pass if there are any.
func (p *Pass) dropLoans() {
	for t, loans := range p.loans {
		p.err = cmp.Or(p.err, fmt.Errorf("the gradient of %q was borrowed and never committed", t.Name))
		for _, l := range loans {
			l.end()
		}
	}
	clear(p.loans)
}
