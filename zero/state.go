package zero

import (
	"cmp"
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/chunk"
)

// Updates returns the number of steps that have updated the parameter, which is t in its rule's equations.
func (p *Param) Updates() int { return locked(p.engine, func() int { return p.sel.Tensor.Updates }) }

// ReadState copies the optimizer's state for p, which is dense, to a slice of p's length for each kind: Adam's m and v and
// AMSGrad's largest v, SGD's b if it has momentum, or a custom rule's in their order. A nil slice skips its kind.
// Like Acquire, it may be called by one rank alone.
func (p *Param) ReadState(ctx context.Context, dst ...[]float32) error {
	return p.engine.call(ctx, func() error {
		err := p.matchState(dst)
		for i := 0; i < len(dst) && err == nil; i++ {
			if !p.sel.Tensor.HasState || dst[i] == nil {
				clear(dst[i])
			} else {
				err = p.read(ctx, chunk.OptimizerPlane+chunk.PlaneName(i), dst[i])
			}
		}
		return err
	})
}

// WriteState replaces what ReadState reads, and the whole parameter's count of Updates. A nil slice leaves its kind as it
// is. With a count of 0 and no slices, the whole parameter starts afresh.
// It is collective: every rank passes the same values.
func (p *Param) WriteState(ctx context.Context, updates int, src ...[]float32) error {
	e, t := p.engine, p.sel.Tensor
	return e.call(ctx, func() (err error) {
		refusal := p.stateful()
		switch {
		case updates < 0:
			refusal = cmp.Or(refusal, fmt.Errorf("%q cannot have had %d updates", p.Name(), updates))
		case updates > 0 || len(src) > 0:
			refusal = p.matchState(src)
		}
		if err := e.meet(ctx, "WriteState", fmt.Sprintf("%s after %d updates", p.describe(src...), updates), refusal); err != nil {
			return err
		}
		t.Updates, t.HasState = updates, len(src) > 0
		for i := 0; i < len(t.Fragments) && err == nil; i++ {
			err = e.shards.WriteState(ctx, p.sel.PartIn(t.Fragments[i]), src)
		}
		return e.peers.FailIfAny(ctx, err)
	})
}

func (p *Param) stateful() error {
	if p.sel.Tensor.Kind == chunk.Sparse {
		return fmt.Errorf("%q is sparse, and only a checkpoint gives its optimizer state", p.Name())
	}
	return p.trainable()
}

// matchState returns an error unless there is a slice of p's length, or nil, for each kind of its state.
func (p *Param) matchState(state [][]float32) error {
	err := p.stateful()
	if kept := p.sel.Tensor.StateName; err == nil && len(state) != len(kept) {
		return fmt.Errorf("%d kinds of state were given for %q, whose rule keeps %q", len(state), p.Name(), kept)
	}
	for _, values := range state {
		if values != nil {
			err = cmp.Or(err, p.match("the state", len(values)))
		}
	}
	return err
}
