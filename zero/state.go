package zero

import (
	"cmp"
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/offload"
)

// Updates returns the number of steps that have updated the parameter, which is t in its rule's equations.
func (p *Param) Updates() int {
	p.engine.group.Lock()
	defer p.engine.group.Unlock()
	return p.tensor.updates
}

// ReadState copies the optimizer's state for p, which is dense, to a slice of p's length for each kind: Adam's m and v and
// AMSGrad's largest v, SGD's b if it has momentum, or a custom rule's in their order. A nil slice skips its kind.
// Like Acquire, it may be called by one rank alone.
func (p *Param) ReadState(ctx context.Context, dst ...[]float32) error {
	return p.engine.call(ctx, func() (err error) {
		if err := p.matchState(dst); err != nil {
			return err
		}
		for i := 0; i < len(dst) && err == nil; i++ {
			if !p.tensor.stateful || dst[i] == nil {
				clear(dst[i])
			} else {
				err = p.read(ctx, statePlane+planeName(i), dst[i])
			}
		}
		return err
	})
}

// WriteState replaces what ReadState reads, and the whole parameter's count of Updates. A nil slice leaves its kind as it
// is. With a count of 0 and no slices, the whole parameter starts afresh.
// It is collective: every rank passes the same values.
func (p *Param) WriteState(ctx context.Context, updates int, src ...[]float32) error {
	e := p.engine
	return e.call(ctx, func() error {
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
		p.tensor.updates, p.tensor.stateful = updates, len(src) > 0
		var err error
		for _, f := range p.tensor.fragments {
			if err == nil {
				err = e.writeState(ctx, p, f, src)
			}
		}
		return e.agree(ctx, err)
	})
}

// writeState gives this rank's part of a fragment what src has for it. The rest of it keeps its state, or starts at zero.
func (e *Engine) writeState(ctx context.Context, p *Param, f *fragment, src [][]float32) error {
	s, written := f.store, p.partIn(f)
	if len(src) > 0 && f.started && written.span.Len() == 0 {
		return nil
	}
	held := e.enter(ctx, s)
	defer held.release()
	for i := range src {
		if src[i] == nil && f.started {
			continue
		}
		state := held.inPlace(s.state[i], offload.Write)
		if held.err != nil {
			break
		}
		if !f.started {
			compute.Launch(state.buffer.Device(), compute.Fill{Dst: state.at(f.Intersect(s.shard))})
		}
		if src[i] != nil {
			own, values := written.own(src[i])
			held.err = state.at(own).WriteFloats(values)
		}
	}
	f.started = len(src) > 0
	return held.err
}

func (p *Param) stateful() error {
	if p.tensor.Kind == Sparse {
		return fmt.Errorf("%q is sparse, and only a checkpoint gives its optimizer state", p.Name())
	}
	return p.trainable()
}

// matchState returns an error unless there is a slice of p's length, or nil, for each kind of its state.
func (p *Param) matchState(state [][]float32) error {
	err := p.stateful()
	if err == nil && len(state) != len(p.tensor.rule.State) {
		return fmt.Errorf("%d kinds of state were given for %q, whose rule keeps %q", len(state), p.Name(), p.tensor.rule.State)
	}
	for _, values := range state {
		if values != nil {
			err = cmp.Or(err, p.match("the state", len(values)))
		}
	}
	return err
}
