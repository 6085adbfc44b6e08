package zero

import (
	"context"
	"math"

	"github.com/zeroshard/zeroshard/internal/backend/norm"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// A measurement describes the sum of all that the ranks have added. It is the same on every rank.
type measurement struct {
	norm.Tally
	present   tensorSet // those that have a gradient
	nonFinite int       // the first tensor with an infinity or a NaN; the number of tensors if none has
}

func (m *measurement) has(t *tensor) bool { return m.present.has(t) }

// GradNorm returns the Euclidean norm of the gradient as Step would see it now: averaged, unscaled and not yet clipped.
// It is NaN if the gradient is not finite. It is collective.
func (e *Engine) GradNorm(ctx context.Context) (gradNorm float64, err error) {
	err = e.call(ctx, func() error {
		if err := e.meetOverGradient(ctx, "GradNorm", "", nil); err != nil {
			return err
		}
		m, err := e.measure(ctx)
		gradNorm = m.L2() / e.divisor()
		return err
	})
	return gradNorm, err
}

// meetOverGradient starts a collective call that needs the whole gradient in its shards.
func (e *Engine) meetOverGradient(ctx context.Context, call, terms string, refusal error) error {
	if refusal == nil {
		refusal = e.gradient.refusal()
	}
	if err := e.meet(ctx, call, terms, refusal); err != nil || !e.gradient.unsent {
		return err
	}
	e.gradient.unsent = false
	return e.reduceAll(ctx)
}

// measure combines the ledgers of all ranks, which must call it together.
func (e *Engine) measure(ctx context.Context) (measurement, error) {
	m, failure := e.measureShards()
	var w wire.Writer
	w.Fault(failure)
	m.write(&w)
	messages, err := e.group.AllGather(ctx, w)
	if err == nil {
		err = e.group.FirstFault(failure, func(rank int) error { return messages[rank].Fault() })
	}
	if err != nil {
		return m, e.breakIf(err)
	}
	for rank := range messages {
		if rank != e.group.Rank() {
			m.merge(&messages[rank])
		}
	}
	return m, nil
}

func (e *Engine) measureShards() (measurement, error) {
	m := measurement{nonFinite: len(e.tensors)}
	for _, s := range e.stores {
		if err := e.measureEdits(s); err != nil {
			return m, err
		}
	}
	if err := e.on.Wait(); err != nil {
		return m, err
	}
	for _, t := range e.tensors {
		for _, f := range t.fragments {
			for _, tally := range f.tallies() {
				m.Merge(&tally)
				m.present.add(t)
				if tally.NonFinite {
					m.nonFinite = min(m.nonFinite, t.index)
				}
			}
		}
	}
	return m, nil
}

// tallies returns the norms of this rank's gradient for a fragment, which has been measured: none if there is none.
func (f *fragment) tallies() []norm.Tally {
	switch s := f.store; {
	case s.sheets != nil:
		return s.sheets.tallies[:s.sheets.inUse(len(s.sheets.rows))]
	case s.grad != nil && s.grad.state(f) != absent:
		return s.grad.tallies[f.index:][:1]
	}
	return nil
}

// measureEdits measures the fragments of a chunk that were written in part.
func (e *Engine) measureEdits(s *store) error {
	if s.sheets != nil {
		return s.sheets.measureEdits(e.on, e.work)
	}
	held := pins{account: e.work}
	defer held.release()
	for _, f := range s.fragments {
		if s.grad != nil && s.grad.state(f) == unmeasured {
			values := held.read(&s.grad.plane)
			if held.err != nil {
				return held.err
			}
			s.grad.measure(e.on, values, f)
		}
	}
	return nil
}

func (m *measurement) write(w *wire.Writer) {
	for _, limb := range m.Squares {
		w.Uint(limb)
	}
	w.Uint(uint64(math.Float32bits(m.Max)))
	w.Bool(m.NonFinite)
	w.Int(m.nonFinite)
	w.Bytes(m.present)
}

func (m *measurement) merge(r *wire.Reader) {
	var other norm.Tally
	for i := range other.Squares {
		other.Squares[i] = r.Uint()
	}
	other.Max, other.NonFinite = math.Float32frombits(uint32(r.Uint())), r.Bool()
	m.Merge(&other)
	m.nonFinite = min(m.nonFinite, r.Int())
	m.present.merge(r.Bytes())
}
