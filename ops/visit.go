package ops

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// visit runs those of n's rules that are needed. All of n's own gradient has arrived.
func (b *backward) visit(n *node) error {
	if b.tape.ctx.Err() != nil {
		return context.Cause(b.tape.ctx)
	}
	for _, rule := range n.rules { // so that what several rules read is unpacked once
		n.read(rule).each(func(s *storage) { s.hold() })
	}
	f := &b.flows[n.id]
	for r, rule := range n.rules {
		rule.inPlace = rule.inPlace && r == len(n.rules)-1 && !f.asked && !f.grad.shared()
		needed := slices.DeleteFunc(slices.Clone(rule.For), func(i int) bool { return !b.needs(n.inputs[i]) })
		if err := b.apply(n, rule, needed, f.grad); err != nil {
			return err
		}
	}
	if !f.asked {
		f.grad.drop()
		f.grad = nil
	}
	if !b.options.Retain {
		n.rules, n.saved, n.spent = nil, nil, true
	}
	return b.tape.err
}

// apply runs a rule for the inputs at the needed positions. Its leases end, and what it read is freed, before
// any sink is called, so that a weight's keeper needs no room for both at once.
func (b *backward) apply(n *node, rule Rule, needed []int, grad *storage) error {
	grads, err := b.differentiate(n, rule, needed, grad)
	if err != nil {
		return err
	}
	n.read(rule).each(func(s *storage) {
		if !b.options.Retain {
			s.forget()
		}
		s.drop()
	})
	for k, i := range needed {
		if err := b.pass(n.inputs[i], grads[k]); err != nil {
			return err
		}
		grads[k].drop()
	}
	return nil
}

// differentiate returns the gradients of the inputs at the needed positions, which the caller then holds.
func (b *backward) differentiate(n *node, rule Rule, needed []int, grad *storage) (grads []*storage, err error) {
	if rule.Run == nil || len(needed) == 0 {
		for range needed {
			grads = append(grads, grad.hold())
		}
		return grads, nil
	}
	values := n.read(rule)
	err = values.whileResident(func() error {
		c := Call{DOut: grad.buffer, DIn: make([]device.Buffer, len(n.inputs))}
		for _, i := range needed {
			part, err := b.room(n.inputs[i], grad, rule.inPlace)
			if err != nil {
				return err
			}
			grads, c.DIn[i] = append(grads, part), part.buffer
		}
		return b.tape.call(n.op+" backward", rule.Run, c, values)
	})
	return grads, err
}

// room returns where to write a gradient for n, which the caller then holds. If another is spent, and of the right type,
// it is that one's memory: to write what has just been read spares the cache a fetch.
func (b *backward) room(n *node, other *storage, spent bool) (*storage, error) {
	if spent && other.dtype == n.gradType {
		return other.hold(), nil
	}
	return b.tape.newStorage(n.gradType, n.len)
}

// pass gives n one more part of its gradient.
func (b *backward) pass(n *node, part *storage) (err error) {
	if part.dtype != n.gradType || part.weight != nil {
		if part, err = b.derive(n, "gradient cast", convert, false, part); err != nil {
			return err
		}
		defer part.drop()
	}
	f := &b.flows[n.id]
	if f.sink != nil {
		if err := f.sink(part.buffer); err != nil {
			return fmt.Errorf("the gradient of weight %q: %w", n.weight.Name, err)
		}
	}
	switch {
	case !f.asked && !f.through:
	case f.grad == nil:
		f.grad = part.hold()
	default:
		defer f.grad.drop()
		f.grad, err = b.derive(n, "gradient sum", mapInputs(compute.Map{Func: compute.MapAdd}), !f.grad.shared(), f.grad, part)
	}
	return err
}

// derive computes a gradient for n from others, which the caller then holds. Spent says that the first may be overwritten.
func (b *backward) derive(n *node, name string, f func(Call) error, spent bool, from ...*storage) (*storage, error) {
	grad, err := b.room(n, from[0], spent)
	if err != nil {
		return nil, err
	}
	return grad, b.tape.call(name, f, Call{}, append(operands{nil, grad}, from...))
}
