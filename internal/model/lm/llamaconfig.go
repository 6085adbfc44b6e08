package lm

import (
	"fmt"
	"math"
	"slices"
)

func parseLlama(c *Config, f fields) {
	l := readLlama(c, f, llamaDefaults{vocab: 32000, inner: 11008, positions: 2048, ends: []int32{2}})
	l.qkvBias = f.flag("attention_bias", false)
	l.outBias, l.mlpBias = l.qkvBias, f.flag("mlp_bias", false)
	c.refuseWindow(f, 0)
}

func parseMistral(c *Config, f fields) {
	readLlama(c, f, llamaDefaults{vocab: 32000, inner: 14336, positions: 131072, kvHeads: 8, ends: []int32{2}})
	c.refuseWindow(f, 4096)
}

func parseQwen2(c *Config, f fields) {
	l := readLlama(c, f, llamaDefaults{vocab: 151936, inner: 22016, positions: 32768, kvHeads: 32})
	l.qkvBias = true
	c.refuseQwenWindow(f)
}

func parseQwen3(c *Config, f fields) {
	l := readLlama(c, f, llamaDefaults{vocab: 151936, inner: 22016, positions: 32768, kvHeads: 32, headDim: 128})
	l.qkvBias = f.flag("attention_bias", false)
	l.outBias, l.headNorm = l.qkvBias, true
	c.traits.AttentionBias = l.qkvBias
	c.refuseQwenWindow(f)
}

// llamaDefaults holds those of transformers' defaults that differ within the family.
type llamaDefaults struct {
	vocab, inner, positions int
	kvHeads, headDim        int // zero if they follow from the other sizes
	ends                    []int32
}

// readLlama reads what the whole family shares.
func readLlama(c *Config, f fields, d llamaDefaults) *llama {
	c.Vocab = f.size("vocab_size", d.vocab, maxVocab)
	c.MaxPositions = f.size("max_position_embeddings", d.positions, maxPositions)
	c.width = f.size("hidden_size", 4096, maxWidth)
	c.inner = f.size("intermediate_size", d.inner, maxInner)
	c.layers = f.size("num_hidden_layers", 32, maxLayers)
	c.heads = f.size("num_attention_heads", 32, maxHeads)
	if c.kvHeads = f.sizeOr("num_key_value_heads", d.kvHeads, 0, maxHeads); c.kvHeads == 0 {
		c.kvHeads = c.heads
	}
	f.faults.That(c.heads%c.kvHeads == 0, "num_key_value_heads", c.kvHeads, fmt.Sprintf("a divisor of num_attention_heads, %d", c.heads))
	if c.headDim = f.sizeOr("head_dim", d.headDim, 0, maxHeadDim); c.headDim == 0 {
		c.headDim = c.evenHeadDim(f, "num_attention_heads")
	}
	f.faults.That(c.headDim%2 == 0, "head_dim", c.headDim, "even, for rotary positions")
	c.eps = float32(f.positive("rms_norm_eps", 1e-6))
	c.tied = f.flag("tie_word_embeddings", false)
	c.readEndTokens(f, d.ends...)
	f.choice("hidden_act", "silu", "silu", "swish")

	l := &llama{Config: c, frequencies: c.readFrequencies(f)}
	if f.given("pad_token_id") {
		id := read(f, "pad_token_id", 0, "a token id", func(id int) bool { return -c.Vocab <= id && id < c.Vocab })
		c.pad = int32((id + c.Vocab) % c.Vocab) // PyTorch counts a negative one from the end
	}
	c.root, c.embedding, c.build = "model.", "model.embed_tokens", l.build
	return l
}

// refuseWindow accepts a sliding window only if it hides nothing from the longest sequence. Zero stands for none.
func (c *Config) refuseWindow(f fields, fallback int) {
	window := f.sizeOr("sliding_window", fallback, 0, 1<<30)
	f.faults.That(window == 0 || window >= c.MaxPositions, "sliding_window", window,
		fmt.Sprintf("no less than max_position_embeddings, %d, as sliding windows are not supported", c.MaxPositions))
}

// refuseQwenWindow looks at the window only if some layer uses it.
func (c *Config) refuseQwenWindow(f fields) {
	const full, sliding = "full_attention", "sliding_attention"
	types := read(f, "layer_types", nil, "a list of "+full+" or "+sliding, func(types []string) bool {
		return !slices.ContainsFunc(types, func(t string) bool { return t != full && t != sliding })
	})
	windowed := f.flag("use_sliding_window", false) && types == nil && read(f, "max_window_layers", 28, "a whole number", nil) < c.layers
	if windowed || slices.Contains(types, sliding) {
		c.refuseWindow(f, 4096)
	}
}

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
	c.traits.Theta = theta

	stretch := func(frequency float64) float64 { return frequency }
	if rope.choice(rope.either("rope_type", "type"), "default", "default", "llama3") == "llama3" {
		stretch, c.traits.Slowdown = c.readLlama3(f, rope), make([]float32, c.headDim/2)
	}
	frequencies := make([]float32, c.headDim/2)
	for i := range frequencies {
		// PyTorch rounds at these points, and a far position multiplies any difference.
		exponent := float32(2*i) / float32(c.headDim)
		frequency := 1 / float32(math.Pow(theta, float64(exponent)))
		frequencies[i] = float32(stretch(float64(frequency)))
		if c.traits.Slowdown != nil {
			c.traits.Slowdown[i] = frequency / frequencies[i]
		}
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
