package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/trace"
)

// operands holds an operator's state, result and inputs, each in its slot, and nil for those that are absent.
type operands []*storage

func slot(position int) int { return position - State }

// each calls f on the operands that are present.
func (o operands) each(f func(*storage)) {
	for _, s := range o {
		if s != nil {
			f(s)
		}
	}
}

// whileResident runs f once all operands but weights are in memory. To rebuild one takes memory and leases, so it
// is done before f takes any of its own.
func (o operands) whileResident(f func() error) error {
	for _, s := range o {
		if s == nil {
			continue
		}
		defer s.hold().drop()
		if err := s.restore(); err != nil {
			return err
		}
	}
	return f()
}

// forward computes the result and the state, which the caller then holds.
func (t *Tape) forward(op *Op) (values operands, err error) {
	values = make(operands, slot(len(op.Inputs)))
	for i, x := range op.Inputs {
		if x != nil {
			values[slot(i)] = x.storage
		}
	}
	if op.Forward == nil {
		values[slot(Out)] = values[slot(0)].hold()
		return values, nil
	}
	out, err := t.newStorage(op.DType, product(op.Shape))
	if err != nil {
		return nil, err
	}
	r := &recipe{op.Name, op.Forward, op.Tiles, op.StateLen, values[slot(0):]}
	state, err := r.follow(op.Name, out)
	if err != nil {
		return nil, err
	}
	if t.recomputing && !op.Once && len(present(op.Inputs...)) > 0 {
		out.keepRecipe(r)
	}
	values[slot(Out)], values[slot(State)] = out, state
	return values, nil
}

// A recipe is what it takes to compute an operator's result.
type recipe struct {
	op              string
	forward         func(Call) error
	tiles, stateLen int
	inputs          operands // by position
}

// follow writes the result to out. It returns the state, if there is one, which the caller then holds.
func (r *recipe) follow(name string, out *storage) (state *storage, err error) {
	t := out.tape
	if r.stateLen > 0 {
		if state, err = t.newStorage(device.Float32, r.stateLen); err != nil {
			return nil, err
		}
	}
	values := slices.Concat(operands{state, out}, r.inputs)
	if r.tiles == 0 {
		return state, t.call(name, r.forward, Call{}, values)
	}
	tiles := values[len(values)-r.tiles:]
	for i, tile := range r.inputs[len(r.inputs)-r.tiles:] {
		clear(tiles)
		tiles[i] = tile
		if err := t.call(name, r.forward, Call{Tile: i}, values); err != nil {
			return nil, err
		}
	}
	return state, nil
}

// call runs f with the given operands open, and no longer than that. The name is for the trace.
func (t *Tape) call(name string, f func(Call) error, c Call, values operands) error {
	buffers := make([]device.Buffer, len(values))
	for i, s := range values {
		if s == nil {
			continue
		}
		buffer, done, err := s.open()
		if err != nil {
			return err
		}
		defer done()
		buffers[i] = buffer
	}
	c.Context, c.Device = t.ctx, t.options.Device
	c.State, c.Out, c.In = buffers[slot(State)], buffers[slot(Out)], buffers[slot(0):]
	defer t.track.Begin(trace.Compute, name).End()
	return f(c)
}
