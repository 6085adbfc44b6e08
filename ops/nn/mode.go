package nn

import "github.com/zeroshard/zeroshard/ops"

// A Mode says how layers that keep running statistics behave.
type Mode int

const (
	// Training uses the batch's statistics, and moves the running ones.
	Training Mode = iota
	// Evaluation uses the running statistics.
	Evaluation
	// Probing computes what Training does, and changes no buffer. An attack that should leave no trace uses it.
	Probing
)

// In returns the same model in a mode. [Bind] gives one in Training.
func (m *Model) In(mode Mode) *Model { return &Model{m.engine, m.layer, mode} }

// Mode returns the model's mode.
func (m *Model) Mode() Mode { return m.mode }

// Buffer returns a copy of the present values of a [zero.Buffer], as a constant. So a backward is not affected by
// what is set later.
func (m *Model) Buffer(tape *ops.Tape, name string) *ops.Tensor {
	param := m.engine.Param(name)
	lease, err := param.Acquire(tape.Context())
	if err != nil {
		return tape.Fail(err)
	}
	defer lease.Release()
	return tape.Tensor(lease.Buffer(), param.Shape()...)
}

// SetBuffer replaces this rank's values of a [zero.Buffer] with x's, if the mode is Training. An error goes on x's tape.
func (m *Model) SetBuffer(name string, x *ops.Tensor) {
	if m.mode != Training {
		return
	}
	x.Tape().Apply(ops.Op{
		Name: "set buffer", Inputs: []*ops.Tensor{x}, Shape: []int{0}, DType: x.DType(), Once: true,
		Forward: func(c ops.Call) error { return m.engine.Param(name).SetBuffer(c.Context, c.In[0]) },
	}).Free()
}
