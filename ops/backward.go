package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A node stands in the graph for a tensor through which gradients flow. It outlives the tensor.
type node struct {
	id       int // its place among the tape's nodes
	len      int
	gradType device.DType

	weight *Weight // of a weight's leaf

	op     string
	inputs []*node  // by position; nil for a constant
	rules  []Rule   // those that are for some node
	saved  operands // what those rules read, saved once for each rule
	spent  bool     // a backward has run through it and freed what it saved
}

// record makes n the node of x.
func (t *Tape) record(x *Tensor, n *node) {
	if t.options.NoGrad || t.err != nil {
		return
	}
	n.id, n.len, n.gradType = len(t.nodes), x.Len(), x.storage.gradType()
	t.nodes = append(t.nodes, n)
	x.node = n
}

// recordOp gives an operator's result a node, unless no gradient can flow to any input.
func (t *Tape) recordOp(y *Tensor, op *Op, values operands) {
	n := &node{op: op.Name, inputs: make([]*node, len(op.Inputs)), saved: make(operands, len(values))}
	for _, rule := range op.Rules {
		for _, i := range rule.For {
			if x := op.Inputs[i]; x != nil {
				n.inputs[i] = x.node
			}
		}
		if !slices.ContainsFunc(rule.For, func(i int) bool { return n.inputs[i] != nil }) {
			continue
		}
		n.rules = append(n.rules, rule)
		for _, i := range rule.Reads {
			n.saved[slot(i)] = values[slot(i)]
		}
		n.read(rule).each((*storage).save)
	}
	if len(n.rules) > 0 {
		t.record(y, n)
	}
}

// read returns the saved values that one of n's rules reads.
func (n *node) read(rule Rule) operands {
	values := make(operands, len(n.saved))
	for _, i := range rule.Reads {
		values[slot(i)] = n.saved[slot(i)]
	}
	return values
}

// BackwardOptions says which gradients a backward is for. It computes those, what leads to them, and no more.
type BackwardOptions struct {
	// Inputs are the tensors whose gradients are returned: leaves, or anything computed from one.
	// Their gradients have the same bits whatever else is asked for.
	Inputs []*Tensor
	// Sinks is asked where the gradient of each weight that is not frozen should go, and answers nil if it is
	// not wanted. If Sinks is nil, no weight's gradient is computed.
	Sinks func(Weight) Sink
	// Grad is the gradient of the tensor that backward starts from. Nil means 1, for a tensor of one value.
	Grad *Tensor
	// Retain keeps the graph for another backward. Otherwise the part that this one runs through is freed.
	Retain bool
}

// Backward takes gradients of y. It hands each weight's to its sink as soon as that exists, and returns
// those of options.Inputs, in order, as constants.
func (y *Tensor) Backward(options BackwardOptions) ([]*Tensor, error) {
	t := y.tape
	if !t.requireFloats("backward", append(present(y, options.Grad), options.Inputs...)...) {
		return nil, t.err
	}
	b := &backward{tape: t, options: options, flows: make([]flow, len(t.nodes))}
	grads, err := b.run(y)
	if err != nil {
		t.failf("backward", "%w", err)
	}
	if t.err != nil {
		return nil, t.err
	}
	return grads, nil
}

// backward is one walk of the graph. It visits nodes latest first, which fixes the order of every sum.
type backward struct {
	tape    *Tape
	options BackwardOptions
	flows   []flow // by node
}

// A flow is what one backward knows of one node.
type flow struct {
	reached bool     // the starting tensor depends on it
	asked   bool     // it is one of the options' Inputs
	sink    Sink     // it is a weight whose gradient is wanted
	through bool     // one of its inputs needs a gradient
	grad    *storage // the sum of what has arrived
}

func (b *backward) needs(n *node) bool {
	if n == nil {
		return false
	}
	f := &b.flows[n.id]
	return f.asked || f.through || f.sink != nil
}

func (b *backward) run(y *Tensor) ([]*Tensor, error) {
	if err := b.plan(y); err != nil {
		return nil, err
	}
	if err := b.start(y); err != nil {
		return nil, err
	}
	for _, n := range slices.Backward(b.tape.nodes[:y.node.id+1]) {
		if !b.flows[n.id].through {
			continue
		}
		if err := b.visit(n); err != nil {
			return nil, fmt.Errorf("%s: %w", n.op, err)
		}
	}
	grads := make([]*Tensor, len(b.options.Inputs))
	for i, x := range b.options.Inputs {
		grad := b.flows[x.node.id].grad
		grads[i] = &Tensor{tape: b.tape, shape: x.shape, dtype: grad.dtype, storage: grad.hold()}
	}
	for _, f := range b.flows {
		if f.grad != nil {
			f.grad.drop()
		}
	}
	return grads, nil
}

// plan finds the nodes that lie between y and a gradient that is wanted, before any sink hears of anything.
func (b *backward) plan(y *Tensor) error {
	switch {
	case b.tape.options.NoGrad:
		return errors.New("the tape was made with NoGrad")
	case y.node == nil:
		return fmt.Errorf("the tensor %v depends on no watched tensor and on no weight that is not frozen", y)
	case len(b.options.Inputs) == 0 && b.options.Sinks == nil:
		return errors.New("no gradient is asked for: set Inputs or Sinks")
	}
	nodes := b.tape.nodes[:y.node.id+1]
	b.flows[y.node.id].reached = true
	for _, n := range slices.Backward(nodes) {
		for _, input := range n.inputs {
			if input != nil && b.flows[n.id].reached {
				b.flows[input.id].reached = true
			}
		}
	}
	for i, x := range b.options.Inputs {
		if x.node == nil || !b.flows[x.node.id].reached {
			return fmt.Errorf("no gradient flows to input %d, %v: compute the result from what Watch returns", i, x)
		}
		b.flows[x.node.id].asked = true
	}
	for _, n := range nodes {
		f := &b.flows[n.id]
		if f.reached && n.weight != nil && b.options.Sinks != nil {
			f.sink = b.options.Sinks(*n.weight)
		}
		f.through = f.reached && slices.ContainsFunc(n.inputs, b.needs)
		if f.through && n.spent {
			return fmt.Errorf("an earlier backward freed the graph at %s: set Retain there to run it again", n.op)
		}
	}
	return nil
}

// start gives y its gradient.
func (b *backward) start(y *Tensor) error {
	grad := b.options.Grad
	switch {
	case grad == nil && y.Len() != 1:
		return fmt.Errorf("the tensor %v is not one value, so Grad must be set", y)
	case grad == nil:
		grad = b.tape.Full(y.node.gradType, 1, y.shape...)
		defer grad.Free()
	case !slices.Equal(grad.shape, y.shape):
		return fmt.Errorf("the gradient's shape %v is not the tensor's, %v", grad.shape, y.shape)
	}
	if b.tape.err != nil || !b.needs(y.node) {
		return b.tape.err
	}
	return b.pass(y.node, grad.storage)
}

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
		f.grad, err = b.derive(n, "gradient sum", mapOf(compute.MapAdd).forward(0, 1), !f.grad.shared(), f.grad, part)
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
