package ops

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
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
