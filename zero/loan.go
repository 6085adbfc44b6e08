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
	commit func() error // nil once the loan is over
}

// Borrow lends a float32 buffer for param's gradient. The caller overwrites all of it and calls Commit, to the same
// effect as Add. Where it can be, the buffer is the chunk's own, which saves a copy: see [Param.Slabs].
//
// Gradients wait to be sent while a loan is open, and a loan that is open at End fails the pass.
func (p *Pass) Borrow(param *Param) (*Loan, error) {
	e := p.engine
	l := &Loan{pass: p, param: param, pins: pins{account: e.callers}}
	err := p.call(func() error {
		if err := p.accepts(param); err != nil {
			return err
		}
		if l.lend(); l.pins.err != nil {
			return fmt.Errorf("borrowing the gradient of %q: %w", param.Name(), e.refuse(l.pins.err))
		}
		p.added = true
		p.loans[param.tensor] = append(p.loans[param.tensor], l)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return l, nil
}

// lend sets the loan's buffer, and what committing it takes.
func (l *Loan) lend() {
	e, parts := l.pass.engine, l.param.parts()
	if len(parts) == 1 {
		part, local := parts[0], parts[0].store.local
		if local == nil {
			l.buffer, l.commit = e.reserve(part, device.Float32, &l.pins), l.pass.offer
			return
		}
		if part.span == part.Range && local.state(part.fragment) == absent {
			if values := l.pins.write(&local.plane); l.pins.err == nil {
				l.buffer, l.commit = values.at(part.span), func() error {
					local.measure(e.on, values, part.fragment)
					return nil
				}
			}
			return
		}
	}
	l.buffer = l.pins.scratch(l.param.span, device.Float32).buffer
	l.commit = func() error { return l.pass.add(l.param, l.buffer) }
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
	defer p.engine.group.Unlock()
	if l.commit == nil {
		return fmt.Errorf("the loan of the gradient of %q is over", t.Name)
	}
	defer l.end()
	if p.loans[t] = slices.DeleteFunc(p.loans[t], func(other *Loan) bool { return other == l }); len(p.loans[t]) == 0 {
		delete(p.loans, t)
	}
	if err := p.engine.usable(p.ctx); err != nil {
		return err
	}
	return l.commit()
}

func (l *Loan) end() {
	l.pins.release()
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
