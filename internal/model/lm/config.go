package lm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
)

// The limits on a model's sizes. Each is several times that of a model with 405 billion parameters.
const (
	maxVocab     = 1 << 22
	maxPositions = 1 << 24 // beyond which float32 cannot count
	maxWidth     = 1 << 17
	maxInner     = 1 << 20
	maxLayers    = 1 << 10
	maxHeads     = 1 << 12
	maxHeadDim   = 1 << 12
	maxElements  = 1 << 44 // of all parameters together, which is the most that an engine takes
)

// A Config is what a config.json says of a model.
type Config struct {
	// ModelType is gpt2, llama, mistral, qwen2 or qwen3.
	ModelType string
	// Vocab is the number of tokens, and MaxPositions the length of the longest sequence.
	Vocab, MaxPositions int
	// EndTokens holds eos_token_id, which may be none or several.
	EndTokens []int32

	width, inner, layers    int
	heads, kvHeads, headDim int
	eps                     float32
	tied                    bool   // the head is the embedding
	pad                     int32  // the token whose lookups give no gradient, or -1
	traits                  Traits // but for those above

	root       string // starts the name of every parameter but the head
	embedding  string // the layer's name
	transposed bool   // linear weights are [in, out], unless they are quantised
	build      func(*run) parts
	original   map[string]json.RawMessage
}

// Width returns the size of a token's hidden state.
func (c *Config) Width() int { return c.width }

// An architecture is one model_type.
type architecture struct {
	class string // of transformers' causal language model
	parse func(*Config, fields)
}

var architectures = map[string]architecture{
	"gpt2":    {"GPT2LMHeadModel", parseGPT2},
	"llama":   {"LlamaForCausalLM", parseLlama},
	"mistral": {"MistralForCausalLM", parseMistral},
	"qwen2":   {"Qwen2ForCausalLM", parseQwen2},
	"qwen3":   {"Qwen3ForCausalLM", parseQwen3},
}

// ParseConfig reads a config.json as transformers 4 or 5 writes it. An absent key takes transformers' default.
// The error names every value that is wrong, or that asks for mathematics which this package lacks.
func ParseConfig(data []byte) (*Config, error) {
	f, err := parseFields(data)
	if err != nil {
		return nil, err
	}
	types := slices.Sorted(maps.Keys(architectures))
	f.require(f.has("model_type"), "model_type", "one of "+strings.Join(types, ", "))
	c := &Config{ModelType: f.choice("model_type", "", types...), original: f.values, pad: -1}
	if err := f.faults.Err(); err != nil {
		return nil, err
	}
	arch := architectures[c.ModelType]
	// A model saved without its head has the same tensors, if the head is tied.
	headless := strings.NewReplacer("LMHead", "", "ForCausalLM", "Model").Replace(arch.class)
	read(f, "architectures", nil, fmt.Sprintf("[%q]", arch.class), func(classes []string) bool {
		return len(classes) == 0 || slices.ContainsFunc(classes, func(class string) bool {
			return strings.EqualFold(class, arch.class) || class == headless
		})
	})
	f.unset("quantization_config", "add_cross_attention", "is_encoder_decoder", "pruned_heads", "per_layer_config")
	f.require(f.flag("is_causal", true), "is_causal", "true")
	arch.parse(c, f)
	if err := f.faults.Err(); err != nil {
		return nil, err
	}
	return c, nil
}

// StoredType returns that of the model's files, by what the config says.
func (c *Config) StoredType() device.DType {
	f := fields{values: c.original}
	halves := map[string]device.DType{`"bfloat16"`: device.BFloat16, `"float16"`: device.Float16}
	return cmp.Or(halves[f.text(f.either("dtype", "torch_dtype"))], device.Float32)
}

// readEndTokens leaves out ids beyond the vocabulary, which no model can give: transformers writes its default
// even for a model with fewer tokens.
func (c *Config) readEndTokens(f fields, fallback ...int32) {
	const key, want = "eos_token_id", "a token id or a list of them"
	var ids []int32
	if !f.given(key) || strings.HasPrefix(f.text(key), "[") {
		ids = read(f, key, fallback, want, nil)
	} else {
		ids = []int32{read[int32](f, key, 0, want, nil)}
	}
	c.EndTokens = slices.DeleteFunc(ids, func(id int32) bool { return id < 0 || int(id) >= c.Vocab })
}

// evenHeadDim shares the width among the heads, whose number is under the given key.
func (c *Config) evenHeadDim(f fields, key string) int {
	dim := c.width / c.heads
	f.faults.That(dim*c.heads == c.width && dim <= maxHeadDim, key, c.heads,
		fmt.Sprintf("a divisor of the width, %d, that leaves a head at most %d", c.width, maxHeadDim))
	return min(dim, maxHeadDim)
}
