package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// Add returns x + y. Like every element-wise operator, it broadcasts its operands as PyTorch does: see [Tensor.Expand].
func (x *Tensor) Add(y *Tensor) *Tensor {
	return elementwise("add", []*Tensor{x, y}, mapOf(compute.MapAdd).forward(0, 1), Rule{For: []int{0, 1}})
}

// Sub returns x - y.
func (x *Tensor) Sub(y *Tensor) *Tensor {
	negate := mapping{Func: compute.MapScale, Alpha: -1}
	return elementwise("sub", []*Tensor{x, y}, mapOf(compute.MapSub).forward(0, 1), Rule{For: []int{0}}, negate.rule(1))
}

// Mul returns x * y, element by element.
func (x *Tensor) Mul(y *Tensor) *Tensor {
	mul := mapOf(compute.MapMul)
	return elementwise("mul", []*Tensor{x, y}, mul.forward(0, 1), mul.rule(0, 1), mul.rule(1, 0))
}

// Div returns x / y, element by element.
func (x *Tensor) Div(y *Tensor) *Tensor {
	div := mapOf(compute.MapDiv)
	return elementwise("div", []*Tensor{x, y}, div.forward(0, 1), div.rule(0, 1), mapOf(compute.MapDivGrad).rule(1, Out, 1))
}

// Exp returns e to the power of each element.
func (x *Tensor) Exp() *Tensor {
	return elementwise("exp", []*Tensor{x}, mapOf(compute.MapExp).forward(0), mapOf(compute.MapMul).rule(0, Out))
}

// Log returns the natural logarithm of each element.
func (x *Tensor) Log() *Tensor {
	return elementwise("log", []*Tensor{x}, mapOf(compute.MapLog).forward(0), mapOf(compute.MapDiv).rule(0, 0))
}

// Sqrt returns the square root of each element.
func (x *Tensor) Sqrt() *Tensor {
	return elementwise("sqrt", []*Tensor{x}, mapOf(compute.MapSqrt).forward(0), mapOf(compute.MapSqrtGrad).rule(0, Out))
}

// Scale returns x * factor.
func (x *Tensor) Scale(factor float32) *Tensor {
	scale := mapping{Func: compute.MapScale, Alpha: factor}
	return elementwise("scale", []*Tensor{x}, scale.forward(0), scale.rule(0))
}

// Shift returns x + offset.
func (x *Tensor) Shift(offset float32) *Tensor {
	return elementwise("shift", []*Tensor{x}, mapping{Func: compute.MapShift, Alpha: offset}.forward(0), Rule{For: []int{0}})
}

// Sign returns -1, 0 or 1 for each element, as a constant. Unlike PyTorch's, it gives 0 for infinities as
// well as for NaN: a gradient that overflowed says nothing of direction, and must not move a perturbation.
func (x *Tensor) Sign() *Tensor {
	return elementwise("sign", []*Tensor{x}, mapOf(compute.MapSign).forward(0))
}

// ReLU returns max(x, 0). Its gradient at 0 is 0.
func (x *Tensor) ReLU() *Tensor {
	// The rule reads the result rather than x, because the next operator usually saves the result anyway.
	return elementwise("relu", []*Tensor{x}, mapOf(compute.MapGate).forward(0, 0), mapOf(compute.MapGate).rule(0, Out))
}

// AddReLU returns x.Add(y).ReLU(), the end of a residual block, in one pass over memory.
func (x *Tensor) AddReLU(y *Tensor) *Tensor {
	sum := elementwise("add", []*Tensor{x, y}, mapOf(compute.MapAddReLU).forward(0, 1), Rule{For: []int{0, 1}})
	defer sum.Free()
	// The values are final already. A view of them holds the rule that both inputs' gradients share.
	return elementwise("relu", []*Tensor{sum}, nil, mapOf(compute.MapGate).rule(0, Out))
}

// Clamp returns x limited to the range from lo to hi. The gradient flows where x lies in it, bounds included.
func (x *Tensor) Clamp(lo, hi float32) *Tensor {
	if !(lo <= hi) {
		return x.tape.failf("clamp", "nothing lies between %v and %v", lo, hi)
	}
	return elementwise("clamp", []*Tensor{x}, mapping{Func: compute.MapClamp, Alpha: lo, Beta: hi}.forward(0),
		mapping{Func: compute.MapClampGrad, Alpha: lo, Beta: hi}.rule(0, 0))
}

// ClampBetween limits each element of x by bounds of its own. It is x.Maximum(lo).Minimum(hi).
func (x *Tensor) ClampBetween(lo, hi *Tensor) *Tensor {
	raised := x.Maximum(lo)
	defer raised.Free()
	return raised.Minimum(hi)
}

// Maximum returns the greater of x and y, element by element. Where they are equal, each gets half the gradient.
func (x *Tensor) Maximum(y *Tensor) *Tensor {
	grad := mapOf(compute.MapMaxGrad)
	return elementwise("maximum", []*Tensor{x, y}, mapOf(compute.MapMax).forward(0, 1), grad.rule(0, 0, 1), grad.rule(1, 1, 0))
}

// Minimum returns the lesser of x and y, element by element. Where they are equal, each gets half the gradient.
func (x *Tensor) Minimum(y *Tensor) *Tensor {
	grad := mapOf(compute.MapMaxGrad)
	return elementwise("minimum", []*Tensor{x, y}, mapOf(compute.MapMin).forward(0, 1), grad.rule(0, 1, 0), grad.rule(1, 0, 1))
}

// GELU returns x·Φ(x), where Φ is the standard normal distribution function.
func (x *Tensor) GELU() *Tensor {
	return elementwise("gelu", []*Tensor{x}, mapOf(compute.MapGELU).forward(0), mapOf(compute.MapGELUGrad).rule(0, 0))
}

// GELUTanh returns x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³))): the approximation of [Tensor.GELU] that GPT-2
// uses, and Hugging Face calls gelu_new.
func (x *Tensor) GELUTanh() *Tensor {
	return elementwise("gelu-tanh", []*Tensor{x}, mapOf(compute.MapGELUTanh).forward(0), mapOf(compute.MapGELUTanhGrad).rule(0, 0))
}

// SiLU returns x·sigmoid(x).
func (x *Tensor) SiLU() *Tensor {
	return elementwise("silu", []*Tensor{x}, mapOf(compute.MapSiLU).forward(0), mapOf(compute.MapSiLUGrad).rule(0, 0))
}

// SwiGLU takes x as the gate, and returns x·sigmoid(x)·up, element by element.
func (x *Tensor) SwiGLU(up *Tensor) *Tensor {
	gated, grad := mapOf(compute.MapSwiGLU), mapOf(compute.MapSwiGLUGrad)
	return elementwise("swiglu", []*Tensor{x, up}, gated.forward(1, 0), grad.rule(0, 1, 0), gated.rule(1, 0))
}

// Dropout zeroes each element with probability p, and divides the others by 1-p. Which are zeroed depends only on
// the seed and their positions, so no mask is saved, and each use needs a seed of its own. With p = 0 it makes no copy.
func (x *Tensor) Dropout(p float32, seed uint64) *Tensor {
	const name = "dropout"
	if !(0 <= p && p <= 1) {
		return x.tape.failf(name, "the probability is %v, and must be from 0 to 1", p)
	}
	if p == 0 {
		return elementwise(name, []*Tensor{x}, nil, Rule{For: []int{0}})
	}
	draws := random.New(seed, name)
	return elementwise(name, []*Tensor{x}, launch(func(c Call) compute.Dropout {
		return compute.Dropout{Dst: c.Out, Src: c.In[0], P: p, Draws: draws}
	}), Rule{For: []int{0}, Run: launch(func(c Call) compute.Dropout {
		return compute.Dropout{Dst: c.DIn[0], Src: c.DOut, P: p, Draws: draws}
	})})
}

func elementwise(name string, inputs []*Tensor, forward func(Call) error, rules ...Rule) *Tensor {
	x := inputs[0]
	if !x.tape.requireFloats(name, inputs...) {
		return x.tape.failed()
	}
	shape := x.shape
	for _, y := range inputs[1:] {
		var ok bool
		if shape, ok = broadcast(shape, y.shape); !ok {
			return x.tape.failf(name, "shapes %v and %v differ, and do not broadcast", x.shape, y.shape)
		}
	}
	for i, y := range inputs {
		if !slices.Equal(y.shape, shape) {
			inputs[i] = y.Expand(shape...)
			defer inputs[i].Free()
		}
	}
	return x.tape.Apply(Op{Name: name, Inputs: inputs, Shape: shape, DType: commonType(inputs...), Forward: forward, Rules: rules})
}

// A mapping is a [compute.Map] that lacks only its buffers.
type mapping compute.Map

func mapOf(f compute.MapFunc) mapping { return mapping{Func: f} }

// forward returns the Forward that applies m to the inputs at some positions.
func (m mapping) forward(reads ...int) func(Call) error {
	return launch(func(c Call) compute.Map { return m.bind(c, c.Out, c.In[reads[0]], reads[1:]) })
}

// rule returns the rule for an input that applies m to the result's gradient and the values that it reads, in that order.
func (m mapping) rule(input int, reads ...int) Rule {
	run := launch(func(c Call) compute.Map { return m.bind(c, c.DIn[input], c.DOut, reads) })
	return Rule{For: []int{input}, Reads: reads, Run: run, inPlace: true}
}

func (m mapping) bind(c Call, dst, first device.Buffer, reads []int) compute.Map {
	var rest [2]device.Buffer
	for k, position := range reads {
		if rest[k] = c.Out; position != Out {
			rest[k] = c.In[position]
		}
	}
	m.Dst, m.A, m.B, m.C = dst, first, rest[0], rest[1]
	return compute.Map(m)
}
