package ops

import "github.com/zeroshard/zeroshard/internal/backend/compute"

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
