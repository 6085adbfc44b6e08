package lm

// Traits are what another program must know of a model, beside its tensors, to compute the same.
type Traits struct {
	Width, Inner, Layers    int
	Heads, KVHeads, HeadDim int
	Eps                     float32

	// GPT-2 has these. It may divide attention's scores by the root of HeadDim, and by the layer's number from 1.
	Activation               string
	ScaleByDim, ScaleByLayer bool

	// The Llama family has these. Slowdown divides each rotary frequency, and is nil unless they are scaled.
	Theta    float64
	Slowdown []float32

	// AttentionBias says that a Qwen3's attention has biases.
	AttentionBias bool
}

// Traits returns the model's.
func (c *Config) Traits() Traits {
	t := c.traits
	t.Width, t.Inner, t.Layers = c.width, c.inner, c.layers
	t.Heads, t.KVHeads, t.HeadDim, t.Eps = c.heads, c.kvHeads, c.headDim, c.eps
	return t
}
