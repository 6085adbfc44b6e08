// Package llamacpp puts a language model in llama.cpp's terms: its names and layouts of tensors, its settings, and its
// tokenizers. It refuses a model that llama.cpp would compute differently.
package llamacpp

import (
	"fmt"

	"github.com/zeroshard/zeroshard/internal/format/gguf"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/chat"
	"github.com/zeroshard/zeroshard/internal/model/language"
	"github.com/zeroshard/zeroshard/internal/model/lm"
)

// A Model is all of a GGUF file but its weights, so that a refusal need not wait for their download.
type Model struct {
	// Caveats are sentences on the texts that llama.cpp will read differently from transformers.
	Caveats []string

	config *lm.Config
	lm.Traits
	architecture string
	// metadata has no general.name, since llama.cpp changes its tokenizer if that has some words in it.
	metadata map[string]any

	template *chat.Template // nil if there is none that can be read
	start    string         // the token that llama.cpp puts before a text, if any
}

// Describe reads all of a model's files but its weights.
func Describe(model *language.Model) (*Model, error) {
	m := &Model{config: model.Config, Traits: model.Config.Traits(), metadata: map[string]any{}}
	if err := m.describeLayers(); err != nil {
		return nil, err
	}
	return m, m.describeText(model)
}

func (m *Model) caveat(format string, args ...any) {
	m.Caveats = append(m.Caveats, fmt.Sprintf(format, args...))
}

// lacks refuses what llama.cpp has no way to compute.
func lacks(format string, args ...any) error {
	return fmt.Errorf("llama.cpp has no %s, so GGUF cannot hold this model; --merge writes it for transformers", fmt.Sprintf(format, args...))
}

func (m *Model) describeLayers() error {
	m.architecture = m.config.ModelType
	switch {
	case m.architecture == "gpt2" && m.Activation == "relu":
		return lacks("gpt2 with the activation_function relu")
	case m.architecture == "qwen3" && m.Slowdown != nil:
		return lacks("qwen3 with the rope_type llama3")
	case m.architecture == "qwen3" && m.AttentionBias:
		return lacks("qwen3 with attention_bias")
	case m.architecture == "mistral",
		m.architecture == "qwen2" && (m.Slowdown != nil || m.Heads*m.HeadDim != m.Width): // which only its llama can have
		m.architecture = "llama"
	}
	settings := map[string]any{
		"vocab_size": uint32(m.config.Vocab), "context_length": uint32(m.config.MaxPositions), "block_count": uint32(m.Layers),
		"embedding_length": uint32(m.Width), "feed_forward_length": uint32(m.Inner),
		"attention.head_count": uint32(m.Heads), "attention.head_count_kv": uint32(m.KVHeads),
		"attention.key_length": uint32(m.HeadDim), "attention.value_length": uint32(m.HeadDim),
	}
	if m.architecture == "gpt2" {
		settings["attention.layer_norm_epsilon"] = m.Eps
	} else {
		settings["attention.layer_norm_rms_epsilon"] = m.Eps
		settings["rope.dimension_count"], settings["rope.freq_base"] = uint32(m.HeadDim), float32(m.Theta)
	}
	for key, value := range settings {
		m.metadata[m.architecture+"."+key] = value
	}
	m.metadata["general.architecture"], m.metadata["general.type"] = m.architecture, "model"
	return nil
}

// fileTypes are llama.cpp's numbers for the type of most of a file's weights.
var fileTypes = map[gguf.Type]uint32{gguf.Float32: 0, gguf.Float16: 1, gguf.Q8: 7, gguf.BFloat16: 32}

// File returns the model with the tensors of [lm.Net.Merged]. As in llama.cpp's converter, vectors and learnt positions
// stay float32, and a matrix whose rows the precision cannot hold is float16.
func (m *Model) File(tensors []safetensors.Tensor, precision gguf.Type) *gguf.File {
	m.metadata["general.file_type"], m.metadata["general.quantization_version"] = fileTypes[precision], uint32(2)
	file := &gguf.File{Metadata: m.metadata}
	if m.Slowdown != nil {
		values := func(put func([]float32) error) error { return put(m.Slowdown) }
		file.Tensors = append(file.Tensors, gguf.Tensor{Name: "rope_freqs.weight", Shape: []int{len(m.Slowdown)}, Values: values})
	}
	for _, source := range tensors {
		t := m.convert(source)
		switch {
		case len(t.Shape) == 1 || t.Name == "position_embd.weight":
			t.Type = gguf.Float32
		case precision.Holds(t.Shape[1]):
			t.Type = precision
		default:
			t.Type = gguf.Float16
		}
		file.Tensors = append(file.Tensors, t)
	}
	return file
}
