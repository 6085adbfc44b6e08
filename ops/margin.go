package ops

import (
	"cmp"
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A Margin turns the angle θ between an embedding and a class's centre into a logit. That is Scale·cos θ, except for
// the sample's own class, which has to win by a margin:
//
//	Scale·(cos(θ + Angle) - Cosine)           while θ + Angle < π
//	Scale·(cos θ - Angle·sin Angle - Cosine)  beyond, where the first would rise again
//
// ArcFace is Margin{Angle: 0.5}, and CosFace is Margin{Cosine: 0.35} or 0.4.
type Margin struct {
	// Scale is positive. Zero means 64.
	Scale float32
	// Angle is in radians, from 0 to π/2.
	Angle float32
	// Cosine is from 0 to 2.
	Cosine float32
}

func (m Margin) withDefaults() Margin {
	m.Scale = cmp.Or(m.Scale, 64)
	return m
}

func (m Margin) check() error {
	switch {
	case !(m.Scale > 0 && m.Scale <= math.MaxFloat32):
		return fmt.Errorf("the margin's Scale is %v, but must be positive and finite", m.Scale)
	case !(m.Angle >= 0 && m.Angle <= math.Pi/2):
		return fmt.Errorf("the margin's Angle is %v, but must be from 0 to π/2, in radians", m.Angle)
	case !(m.Cosine >= 0 && m.Cosine <= 2):
		return fmt.Errorf("the margin's Cosine is %v, but must be from 0 to 2", m.Cosine)
	}
	return nil
}

// marginLogits takes x as the cosines [samples, classes] of the classes from first on.
func (x *Tensor) marginLogits(name string, labels *Tensor, first int, m Margin) *Tensor {
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x, labels}, Shape: x.shape, DType: x.dtype, StateLen: labels.Len(),
		Forward: launch(func(c Call) compute.MarginLogits {
			return compute.MarginLogits{Logits: c.Out, Slopes: c.State, Cosines: c.In[0], Labels: c.In[1], First: first, Margin: compute.Margin(m)}
		}),
		Rules: []Rule{{For: []int{0}, Reads: []int{1, State}, Run: launch(func(c Call) compute.MarginLogitsGrad {
			return compute.MarginLogitsGrad{DCosines: c.DIn[0], DLogits: c.DOut, Slopes: c.State, Labels: c.In[1], First: first, Scale: m.Scale}
		})}},
	})
}

// unitRows returns the rows of x [rows, width] over their lengths, in float32. Its rule reads the result and not x,
// so a weight is leased only once.
func (x *Tensor) unitRows(name string) *Tensor {
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: x.shape, DType: device.Float32, StateLen: x.shape[0],
		Forward: launch(func(c Call) compute.UnitRows { return compute.UnitRows{Dst: c.Out, Factors: c.State, Src: c.In[0]} }),
		Rules: []Rule{{For: []int{0}, Reads: []int{Out, State}, Run: launch(func(c Call) compute.UnitRowsGrad {
			return compute.UnitRowsGrad{DSrc: c.DIn[0], DDst: c.DOut, Dst: c.Out, Factors: c.State}
		})}},
	})
}
