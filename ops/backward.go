package ops

import (
	"errors"
	"fmt"
	"slices"
)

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
	if !t.readyFloats("backward", append(present(y, options.Grad), options.Inputs...)...) {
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
