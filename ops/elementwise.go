package ops

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// Add returns x + y. Like every element-wise operator, it takes tensors of one shape: nothing is broadcast.
func (x *Tensor) Add(y *Tensor) *Tensor {
	return elementwise("add", []*Tensor{x, y}, mapInputs(compute.Map{Func: compute.MapAdd}), Rule{For: []int{0, 1}})
}

// Sub returns x - y.
func (x *Tensor) Sub(y *Tensor) *Tensor {
	return elementwise("sub", []*Tensor{x, y}, mapInputs(compute.Map{Func: compute.MapSub}),
		Rule{For: []int{0}}, mapRule(1, compute.Map{Func: compute.MapScale, Alpha: -1}))
}

// Mul returns x * y, element by element.
func (x *Tensor) Mul(y *Tensor) *Tensor {
	mul := compute.Map{Func: compute.MapMul}
	return elementwise("mul", []*Tensor{x, y}, mapInputs(mul), mapRule(0, mul, 1), mapRule(1, mul, 0))
}

// Scale returns x * factor.
func (x *Tensor) Scale(factor float32) *Tensor {
	scale := compute.Map{Func: compute.MapScale, Alpha: factor}
	return elementwise("scale", []*Tensor{x}, mapInputs(scale), mapRule(0, scale))
}

// Shift returns x + offset.
func (x *Tensor) Shift(offset float32) *Tensor {
	return elementwise("shift", []*Tensor{x}, mapInputs(compute.Map{Func: compute.MapShift, Alpha: offset}), Rule{For: []int{0}})
}

// Sign returns -1, 0 or 1 for each element, as a constant. Unlike PyTorch's, it gives 0 for infinities as
// well as for NaN: a gradient that overflowed says nothing of direction, and must not move a perturbation.
func (x *Tensor) Sign() *Tensor {
	return elementwise("sign", []*Tensor{x}, mapInputs(compute.Map{Func: compute.MapSign}))
}

// ReLU returns max(x, 0). Its gradient at 0 is 0.
func (x *Tensor) ReLU() *Tensor {
	// The rule reads the result rather than x, because the next operator usually saves the result anyway.
	return elementwise("relu", []*Tensor{x}, launch(func(c Call) compute.Map {
		return compute.Map{Func: compute.MapGate, Dst: c.Out, A: c.In[0], B: c.In[0]}
	}), mapRule(0, compute.Map{Func: compute.MapGate}, Out))
}

// AddReLU returns x.Add(y).ReLU(), the end of a residual block, in one pass over memory.
func (x *Tensor) AddReLU(y *Tensor) *Tensor {
	sum := elementwise("add", []*Tensor{x, y}, mapInputs(compute.Map{Func: compute.MapAddReLU}), Rule{For: []int{0, 1}})
	defer sum.Free()
	// The values are final already. A view of them holds the rule that both inputs' gradients share.
	return elementwise("relu", []*Tensor{sum}, nil, mapRule(0, compute.Map{Func: compute.MapGate}, Out))
}

// Clamp returns x limited to the range from lo to hi. The gradient flows where x lies in it, bounds included.
func (x *Tensor) Clamp(lo, hi float32) *Tensor {
	if !(lo <= hi) {
		return x.tape.failf("clamp", "nothing lies between %v and %v", lo, hi)
	}
	return elementwise("clamp", []*Tensor{x}, mapInputs(compute.Map{Func: compute.MapClamp, Alpha: lo, Beta: hi}),
		mapRule(0, compute.Map{Func: compute.MapClampGrad, Alpha: lo, Beta: hi}, 0))
}

// ClampBetween limits each element of x by bounds of its own. It is x.Maximum(lo).Minimum(hi).
func (x *Tensor) ClampBetween(lo, hi *Tensor) *Tensor {
	raised := x.Maximum(lo)
	defer raised.Free()
	return raised.Minimum(hi)
}

// Maximum returns the greater of x and y, element by element. Where they are equal, each gets half the gradient.
func (x *Tensor) Maximum(y *Tensor) *Tensor {
	grad := compute.Map{Func: compute.MapMaxGrad}
	return elementwise("maximum", []*Tensor{x, y}, mapInputs(compute.Map{Func: compute.MapMax}),
		mapRule(0, grad, 0, 1), mapRule(1, grad, 1, 0))
}

// Minimum returns the lesser of x and y, element by element. Where they are equal, each gets half the gradient.
func (x *Tensor) Minimum(y *Tensor) *Tensor {
	grad := compute.Map{Func: compute.MapMaxGrad}
	return elementwise("minimum", []*Tensor{x, y}, mapInputs(compute.Map{Func: compute.MapMin}),
		mapRule(0, grad, 1, 0), mapRule(1, grad, 0, 1))
}

func elementwise(name string, inputs []*Tensor, forward func(Call) error, rules ...Rule) *Tensor {
	x := inputs[0]
	if !x.tape.readyFloats(name, inputs...) {
		return x.tape.failed()
	}
	dtype := x.dtype
	for _, y := range inputs[1:] {
		if !slices.Equal(x.shape, y.shape) {
			return x.tape.failf(name, "shapes %v and %v differ", x.shape, y.shape)
		}
		if y.dtype != x.dtype {
			dtype = device.Float32
		}
	}
	return x.tape.Apply(Op{Name: name, Inputs: inputs, Shape: x.shape, DType: dtype, Forward: forward, Rules: rules})
}

// mapInputs returns the Forward that applies m to an operator's inputs.
func mapInputs(m compute.Map) func(Call) error {
	return launch(func(c Call) compute.Map { return bindMap(m, c.Out, c.In) })
}

// mapRule returns the rule that applies m to the result's gradient and the values that it reads, in that order.
func mapRule(input int, m compute.Map, reads ...int) Rule {
	return Rule{For: []int{input}, Reads: reads, inPlace: true, Run: launch(func(c Call) compute.Map {
		arguments := []device.Buffer{c.DOut}
		for _, i := range reads {
			if i == Out {
				arguments = append(arguments, c.Out)
			} else {
				arguments = append(arguments, c.In[i])
			}
		}
		return bindMap(m, c.DIn[input], arguments)
	})}
}

func bindMap(m compute.Map, dst device.Buffer, arguments []device.Buffer) compute.Map {
	var all [3]device.Buffer
	copy(all[:], arguments)
	m.Dst, m.A, m.B, m.C = dst, all[0], all[1], all[2]
	return m
}

// GELU returns x·Φ(x), where Φ is the standard normal distribution function.
func (x *Tensor) GELU() *Tensor {
	return elementwise("gelu", []*Tensor{x}, mapInputs(compute.Map{Func: compute.MapGELU}),
		mapRule(0, compute.Map{Func: compute.MapGELUGrad}, 0))
}

// GELUTanh returns x/2·(1 + tanh(√(2/π)·(x + 0.044715·x³))): the approximation of [Tensor.GELU] that GPT-2
// uses, and Hugging Face calls gelu_new.
func (x *Tensor) GELUTanh() *Tensor {
	return elementwise("gelu-tanh", []*Tensor{x}, mapInputs(compute.Map{Func: compute.MapGELUTanh}),
		mapRule(0, compute.Map{Func: compute.MapGELUTanhGrad}, 0))
}

// SwiGLU takes x as the gate, and returns x·sigmoid(x)·up, element by element.
func (x *Tensor) SwiGLU(up *Tensor) *Tensor {
	gated := compute.Map{Func: compute.MapSwiGLU}
	return elementwise("swiglu", []*Tensor{x, up}, launch(func(c Call) compute.Map {
		return compute.Map{Func: compute.MapSwiGLU, Dst: c.Out, A: c.In[1], B: c.In[0]}
	}), mapRule(0, compute.Map{Func: compute.MapSwiGLUGrad}, 1, 0), mapRule(1, gated, 0))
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
