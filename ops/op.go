package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/trace"
)

// An Op is one use of a primitive operator: its inputs, its result and its gradient rules. This package's
// operators are written as Ops too. Whoever makes one checks first that the inputs' shapes and types suit it.
type Op struct {
	// Name appears in errors.
	Name string
	// Inputs holds nil for an optional input that is absent.
	Inputs []*Tensor
	// Shape and DType describe the result.
	Shape []int
	DType device.DType
	// StateLen is the number of float32 values that Forward leaves for the rules, such as statistics.
	StateLen int
	// Forward overwrites the call's Out and State. If it is nil, the result shares the first input's memory.
	// It must be repeatable, giving the same bits for the same inputs, since [Tape.Recompute] runs it again.
	Forward func(Call) error
	// Once says that Forward is not repeatable, as when it communicates. Its result is then always saved.
	Once bool
	// Tiles is the number of inputs, at the end of Inputs, that are too large to be open together. If it is not 0,
	// Forward is called once for each of them in order, with the same Out and State, and the other tiles absent.
	Tiles int
	// Rules give the inputs' gradients. To backward, an input that no rule is for is a constant.
	Rules []Rule

	decodes *Tensor // the one input that may be quantised
}

// A Rule computes the gradients of some of an operator's inputs. It runs only if one of them is needed,
// and what it reads is saved only if one of them can be. An operator's rules run in order, and each frees what
// it read, so one that is the last to read a large value should come before one that makes a large gradient.
type Rule struct {
	// For lists the positions of the inputs whose gradients the rule writes.
	For []int
	// Reads lists the positions of the inputs whose values it reads, with [Out] and [State] if it reads those.
	Reads []int
	// Run overwrites those of the call's DIn that are not empty. If it is nil, the inputs' gradient is the result's.
	Run func(Call) error

	inPlace bool // the one gradient that Run writes may take the memory of the result's
}

// What a [Rule] can read besides its operator's inputs.
const (
	Out   = -1 // the result
	State = -2 // the state that Forward left
)

// A Call holds the buffers for one run of an operator's Forward or of one of its rules. They are valid until
// that returns, may be of any floating type, and are empty where absent, not asked for or not needed.
type Call struct {
	Context context.Context
	Device  device.Device

	In         []device.Buffer // the inputs' values, by position
	Out, State device.Buffer
	Tile       int // which of the operator's Tiles, from 0, this call of Forward is for

	DOut device.Buffer   // the result's gradient
	DIn  []device.Buffer // the inputs' gradients, by position
}

// Apply runs an operator and, if a gradient can flow through it, adds it to the graph.
func (t *Tape) Apply(op Op) *Tensor {
	if !t.ready(op.Name, present(op.Inputs...)...) {
		return t.failed()
	}
	if err := op.check(); err != nil {
		return t.failf(op.Name, "%w", err)
	}
	values, err := t.forward(&op)
	if err != nil {
		return t.failf(op.Name, "%w", err)
	}
	y := &Tensor{tape: t, shape: slices.Clone(op.Shape), dtype: op.DType, storage: values[slot(Out)]}
	t.recordOp(y, &op, values)
	if state := values[slot(State)]; state != nil {
		state.drop()
	}
	return y
}

func (op *Op) check() error {
	n, ok := count(op.Shape)
	switch {
	case !ok || op.DType.Size() == 0:
		return fmt.Errorf("a tensor cannot have shape %v and type %v", op.Shape, op.DType)
	case op.Forward == nil && (len(op.Inputs) == 0 || op.Inputs[0] == nil):
		return errors.New("an operator needs a Forward function or an input to view")
	case op.Forward == nil && (op.Inputs[0].Len() != n || op.Inputs[0].dtype != op.DType):
		return fmt.Errorf("%v cannot be viewed as %v%v", op.Inputs[0], op.DType, op.Shape)
	case op.Tiles < 0 || op.Tiles > len(op.Inputs):
		return fmt.Errorf("%d of %d inputs cannot be tiles", op.Tiles, len(op.Inputs))
	case len(op.Rules) > 0 && !op.DType.IsFloat():
		return fmt.Errorf("a result of type %v has no gradient for the rules to take", op.DType)
	}
	for _, x := range op.Inputs {
		if x != nil && x != op.decodes && op.Forward != nil && x.storage.dtype.IsQuantised() {
			return fmt.Errorf("%q is %v, and so can only be the weight of a linear layer", x.storage.weight.Name, x.storage.dtype)
		}
	}
	for _, rule := range op.Rules {
		for _, i := range rule.For {
			if i < 0 || i >= len(op.Inputs) {
				return fmt.Errorf("a rule is for input %d of %d", i, len(op.Inputs))
			}
			if x := op.Inputs[i]; rule.Run == nil && x != nil && x.Len() != n {
				return fmt.Errorf("a rule with no Run cannot pass the gradient of shape %v to shape %v", op.Shape, x.shape)
			}
		}
		for _, i := range rule.Reads {
			if i < State || i >= len(op.Inputs) {
				return fmt.Errorf("a rule reads input %d of %d", i, len(op.Inputs))
			}
		}
	}
	return nil
}

// launch returns the Forward or Run function that launches one kernel.
func launch[K driver.Kernel](kernel func(Call) K) func(Call) error {
	return func(c Call) error {
		compute.Launch(c.Device, kernel(c))
		return nil
	}
}

// present leaves out the optional tensors that are absent.
func present(tensors ...*Tensor) []*Tensor {
	return slices.DeleteFunc(slices.Clone(tensors), func(x *Tensor) bool { return x == nil })
}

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

// positionsOf lists the position of every input.
func positionsOf(inputs []*Tensor) []int {
	positions := make([]int, len(inputs))
	for i := range positions {
		positions[i] = i
	}
	return positions
}

// The positions of the inputs of an operator that has a weight and a bias.
const (
	inX = iota
	inWeight
	inBias
)
