package lm_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/lm"
)

func countParams(t *testing.T, text string) (total int) {
	t.Helper()
	config, err := lm.ParseConfig([]byte(text))
	require.NoError(t, err)
	net, err := lm.New(config, lm.Options{})
	require.NoError(t, err)
	for _, spec := range net.Specs(0) {
		n := 1
		for _, size := range spec.Shape {
			n *= size
		}
		total += n
	}
	return total
}

// The counts are those of transformers for the same text.
func TestParameterCounts(t *testing.T) {
	for text, want := range map[string]int{
		`{"model_type": "gpt2"}`: 124439808,
		"\ufeff\r\n{\"model_type\": \"gpt2\",\r\n\"n_layer\": 6, \"n_inner\": null, \"N_EMBD\": 1}\r\n": 81912576,
		`{"model_type": "gpt2", "num_hidden_layers": 6, "architectures": ["GPT2Model"]}`:                81912576,
		`{"model_type": "llama"}`:                           6738415616,
		`{"model_type": "mistral", "sliding_window": null}`: 7241732096,
		`{"model_type": "qwen2"}`:                           12049846272,
		`{"model_type": "qwen3"}`:                           12049461248,
		`{"model_type": "qwen2", "hidden_size": 896, "intermediate_size": 4864, "num_hidden_layers": 24, "num_attention_heads": 14, "num_key_value_heads": 2, "tie_word_embeddings": true, "sliding_window": 4, "use_sliding_window": false, "max_window_layers": 21}`: 494032768,
		`{"model_type": "qwen3", "hidden_size": 1024, "intermediate_size": 3072, "num_hidden_layers": 28, "num_attention_heads": 16, "num_key_value_heads": 8, "tie_word_embeddings": true, "rope_scaling": null, "use_sliding_window": true}`:                         596049920,
		`{"model_type": "llama", "vocab_size": 128256, "hidden_size": 16384, "intermediate_size": 53248, "num_hidden_layers": 126, "num_attention_heads": 128, "num_key_value_heads": 8}`:                                                                              405853388800,
	} {
		assert.Equal(t, want, countParams(t, text), text)
	}
}

func TestEndTokens(t *testing.T) {
	for text, want := range map[string][]int32{
		`"gpt2"`:                          {50256},
		`"gpt2", "vocab_size": 300`:       {},
		`"llama", "eos_token_id": null`:   {},
		`"llama", "eos_token_id": 0`:      {0},
		`"qwen2", "eos_token_id": [9, 4]`: {9, 4},
	} {
		config, err := lm.ParseConfig(fmt.Appendf(nil, `{"model_type": %s}`, text))
		require.NoError(t, err)
		assert.Equal(t, want, append([]int32{}, config.EndTokens...), text)
	}
}

func TestConfigOfTransformers4(t *testing.T) {
	v := fixture(t, "llama3", lm.Options{})
	want := v.meanLoss(t, v.Batches[0], pass{})
	text := strings.NewReplacer(`"rope_parameters"`, `"rope_theta": 500, "rope_scaling"`, `"rope_theta": 500.0,`, "",
		`"rope_type"`, `"type"`, `"dtype"`, `"torch_dtype"`).Replace(string(readFile(t, "testdata/llama3/config.json")))
	config, err := lm.ParseConfig([]byte(text))
	require.NoError(t, err)
	v.Net, err = lm.New(config, lm.Options{})
	require.NoError(t, err)
	assert.Equal(t, want, v.meanLoss(t, v.Batches[0], pass{}))
}

var refusedConfigs = map[string]string{
	`"bert"`: `model_type is "bert", but must be one that is supported: gpt2, llama, mistral, qwen2, qwen3`,
	`"gpt2", "architectures": ["GPT2ForSequenceClassification"]`:        "GPT2ForSequenceClassification",
	`"gpt2", "activation_function": "mish"`:                             `activation_function is "mish"`,
	`"gpt2", "add_cross_attention": true`:                               "add_cross_attention is true",
	`"gpt2", "pruned_heads": {"0": [1]}`:                                "pruned_heads",
	`"gpt2", "n_head": 7`:                                               "n_head is 7, but must be a divisor",
	`"gpt2", "n_head": 0, "n_embd": -1`:                                 "n_embd is -1, but must be a whole number from 1 to 131072; n_head is 0",
	`"gpt2", "n_layer": 1e9`:                                            "n_layer is 1e9",
	`"gpt2", "n_layer": "12"`:                                           `n_layer is "12"`,
	`"gpt2", "vocab_size": null`:                                        "vocab_size is null",
	`"gpt2", "layer_norm_epsilon": -1`:                                  "layer_norm_epsilon is -1",
	`"gpt2", "eos_token_id": "end"`:                                     "eos_token_id",
	`"llama", "quantization_config": {"bits":` + "\n4}":                 `quantization_config is {"bits":4}`,
	`"llama", "is_causal": false`:                                       "is_causal",
	`"llama", "hidden_act": "gelu"`:                                     `hidden_act is "gelu"`,
	`"llama", "num_key_value_heads": 5`:                                 "num_key_value_heads is 5",
	`"llama", "head_dim": 7`:                                            "head_dim is 7",
	`"llama", "pad_token_id": 32000`:                                    "pad_token_id is 32000",
	`"llama", "rope_theta": 0`:                                          "rope_theta is 0",
	`"llama", "rope_interleaved": true`:                                 "rope_interleaved",
	`"llama", "rope_scaling": {"type": "linear", "factor": 2}`:          `rope_scaling.type is "linear"`,
	`"llama", "rope_parameters": {"rope_type": "yarn"}`:                 `rope_parameters.rope_type is "yarn"`,
	`"llama", "rope_parameters": {"rope_type": "llama3"}`:               "rope_parameters.factor is absent",
	`"llama", "rope_parameters": {"partial_rotary_factor": 0.5}`:        "partial_rotary_factor is 0.5",
	`"llama", "rope_parameters": {"full_attention": {"rope_theta": 9}}`: "rope_parameters.full_attention",
	`"mistral"`:                           "sliding_window is 4096",
	`"qwen2", "use_sliding_window": true`: "sliding_window is 4096",
	`"qwen3", "layer_types": ["sliding_attention"], "sliding_window": 8`: "sliding_window is 8",
	`"qwen3", "layer_types": ["linear_attention"]`:                       "linear_attention",
}

func TestConfigRefusals(t *testing.T) {
	texts := map[string]string{
		"": "not a JSON object", "null": "not a JSON object", "\xff\xfe{\x00": "UTF-8", `{"model_type": "gpt2"`: "not valid JSON",
		"{}": "model_type is absent", "{" + strings.Repeat(" ", lm.MaxConfigBytes): "longer than",
		`{"a":` + strings.Repeat("[", 1<<16): "not valid JSON",
	}
	for text, want := range refusedConfigs {
		texts[`{"model_type": `+text+"}"] = want
	}
	for text, want := range texts {
		_, err := lm.ParseConfig([]byte(text))
		assert.ErrorContains(t, err, want)
	}
}

func TestTooManyParameters(t *testing.T) {
	config, err := lm.ParseConfig([]byte(`{"model_type": "llama", "hidden_size": 131072, "num_hidden_layers": 1024}`))
	require.NoError(t, err)
	_, err = lm.New(config, lm.Options{})
	assert.ErrorContains(t, err, "is the most")
}

func addFiles(f *testing.F, pattern string) {
	paths, err := filepath.Glob(pattern)
	require.NoError(f, err)
	for _, path := range paths {
		f.Add(readFile(f, path))
	}
}

func FuzzParseConfig(f *testing.F) {
	addFiles(f, "testdata/*/config.json")
	for text := range refusedConfigs {
		f.Add([]byte(`{"model_type": ` + text + "}"))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		config, err := lm.ParseConfig(data)
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		net, err := lm.New(config, lm.Options{})
		if err != nil {
			require.ErrorContains(t, err, "is the most")
			return
		}
		require.Positive(t, net.LargestLease(1))
		var saved strings.Builder
		require.NoError(t, net.WriteConfig(&saved, "", ""))
		if saved.Len() <= lm.MaxConfigBytes {
			again, err := lm.ParseConfig([]byte(saved.String()))
			require.NoError(t, err)
			require.Equal(t, config.Vocab, again.Vocab)
		}
	})
}
