package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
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
