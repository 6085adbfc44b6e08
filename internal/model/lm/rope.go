package lm

import "math"

// readFrequencies returns the angle by which each pair of a head's elements turns from one position to the next.
// Transformers 5 keeps the settings in rope_parameters; transformers 4 had rope_theta and rope_scaling.
func (c *Config) readFrequencies(f fields) []float32 {
	rope := f.object("rope_scaling")
	if len(rope.values) == 0 {
		rope = f.object("rope_parameters")
	}
	for _, in := range []fields{f, rope} {
		whole := !in.given("partial_rotary_factor") || in.positive("partial_rotary_factor", 1) == 1
		in.require(whole, "partial_rotary_factor", "1, as no other is supported")
		in.unset("rope_interleaved", "mrope_section", "full_attention", "sliding_attention")
	}
	theta := f.positive("rope_theta", 10000)
	theta = rope.positive("rope_theta", theta)
	f.faults.That(theta >= 1, "rope_theta", theta, "1 or more")

	stretch := func(frequency float64) float64 { return frequency }
	if rope.choice(rope.either("rope_type", "type"), "default", "default", "llama3") == "llama3" {
		stretch = c.readLlama3(f, rope)
	}
	frequencies := make([]float32, c.headDim/2)
	for i := range frequencies {
		// PyTorch rounds at these points, and a far position multiplies any difference.
		exponent := float32(2*i) / float32(c.headDim)
		frequency := 1 / float32(math.Pow(theta, float64(exponent)))
		frequencies[i] = float32(stretch(float64(frequency)))
	}
	return frequencies
}

// readLlama3 returns the scaling of Llama 3.1 and later. It slows by a factor the pairs that make few turns within
// the context first trained on, keeps those that make many, and blends the two in between.
func (c *Config) readLlama3(f, rope fields) func(frequency float64) float64 {
	required := func(key string) float64 {
		rope.require(rope.has(key), key, "set for the rope_type llama3")
		return rope.positive(key, 1)
	}
	factor, few, many := required("factor"), required("low_freq_factor"), required("high_freq_factor")
	rope.require(many > few, "high_freq_factor", "above low_freq_factor")
	const key = "original_max_position_embeddings"
	context := f.size(key, rope.size(key, c.MaxPositions, maxPositions), maxPositions)
	return func(frequency float64) float64 {
		turns := float64(context) * frequency / (2 * math.Pi)
		kept := min(max((turns-few)/(many-few), 0), 1)
		return frequency * (kept + (1-kept)/factor)
	}
}
