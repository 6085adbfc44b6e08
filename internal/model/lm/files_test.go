package lm_test

import (
	"bytes"
	"encoding/json"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

type tensor struct {
	shape  []int
	values []float32
}

type tensors map[string]tensor

// edited saves a variant with its tensors changed.
func (v variant) edited(t *testing.T, edit func(tensors)) string {
	t.Helper()
	all, values := tensors{}, v.values(t)
	for _, spec := range v.specs {
		all[spec.Name] = tensor{spec.Shape, values[spec.Name]}
	}
	edit(all)
	var list []safetensors.Tensor
	for name, x := range all {
		list = append(list, safetensors.Tensor{Name: name, Shape: x.shape, ReadRows: func(dst []float32, lo, _ int) error {
			copy(dst, x.values[lo*len(x.values)/x.shape[0]:])
			return nil
		}})
	}
	var file bytes.Buffer
	require.NoError(t, safetensors.Write(&file, list))
	return v.save(t, file.Bytes(), "")
}

var one = tensor{[]int{1}, []float32{1}}

const words, head = "model.embed_tokens.weight", "lm_head.weight"

func TestFilesAsTheyCome(t *testing.T) {
	for _, c := range []struct {
		name string
		edit func(tensors)
	}{
		{"gpt2", func(all tensors) {
			for name, x := range all {
				delete(all, name)
				all[strings.TrimPrefix(name, "transformer.")] = x
			}
			all["h.0.attn.bias"], all["h.0.attn.masked_bias"] = one, one
		}},
		{"llama", func(all tensors) { all["model.layers.0.self_attn.rotary_emb.inv_freq"] = one }},
		{"qwen3", func(all tensors) { all[head] = all[words] }},
		{"qwen3", func(all tensors) { all[head] = all[words]; delete(all, words) }},
	} {
		v := fixture(t, c.name, lm.Options{})
		assert.Equal(t, v.values(t), load(t, v.edited(t, c.edit), lm.Options{}).values(t))
	}
}

func TestBadWeights(t *testing.T) {
	const norm = "model.norm.weight"
	v := fixture(t, "qwen3", lm.Options{})
	for want, edit := range map[string]func(tensors){
		`no tensor "model.norm.weight"`:       func(all tensors) { delete(all, norm) },
		`"model.norm.weight" has shape [1]`:   func(all tensors) { all[norm] = one },
		`"score.weight" that the model lacks`: func(all tensors) { all["score.weight"] = one },
		`"lm_head.weight" has shape [1]`:      func(all tensors) { all[head] = one },
		"not finite":                          func(all tensors) { all[norm].values[3] = float32(math.Inf(1)) },
		"set its tie_word_embeddings to false": func(all tensors) {
			all[head] = tensor{all[words].shape, slices.Clone(all[words].values)}
			all[head].values[len(all[head].values)-1]++
		},
	} {
		specs := v.Specs(0)
		err := v.InitFrom(specs, openFolder(t, v.edited(t, edit), "model"))
		if err == nil {
			_, err = zero.New(t.Context(), comm.Single(), specs, zero.Config{Rule: optim.NewSGD(1)})
		}
		assert.ErrorContains(t, err, want)
	}
}

func TestSavedConfigKeepsTheOriginalsKeys(t *testing.T) {
	config, err := lm.ParseConfig([]byte(`{"model_type": "llama", "torch_dtype": "bfloat16", "own": {"id": 12345678901234567890}}`))
	require.NoError(t, err)
	net, err := lm.New(config, lm.Options{})
	require.NoError(t, err)
	var saved strings.Builder
	require.NoError(t, net.WriteConfig(&saved, "", ""))
	assert.JSONEq(t, `{"architectures": ["LlamaForCausalLM"], "model_type": "llama", "torch_dtype": "float32", "dtype": "float32",
		"own": {"id": 12345678901234567890}}`, saved.String())
	assert.Contains(t, saved.String(), "12345678901234567890")
}

func TestSavedConfigDoesNotGrowWithNesting(t *testing.T) {
	text := `{"model_type": "gpt2", "own": ` + strings.Repeat("[", 5000) + strings.Repeat("]", 5000) + "}"
	config, err := lm.ParseConfig([]byte(text))
	require.NoError(t, err)
	net, err := lm.New(config, lm.Options{})
	require.NoError(t, err)
	var saved strings.Builder
	require.NoError(t, net.WriteConfig(&saved, "", ""))
	assert.Less(t, saved.Len(), len(text)+100)
}

// A saved is a folder written after two steps, and the loss that the third then had.
type saved struct {
	Dir   string
	Batch padded
	loss  float64
}

func saveAll(t *testing.T) []saved {
	var all []saved
	add := func(name string, options lm.Options) {
		v := fixture(t, name, options)
		base, err := filepath.Abs(filepath.Join("testdata", strings.TrimSuffix(name, "-lora")))
		require.NoError(t, err)
		dir := v.save(t, v.train(t, settings{steps: 2}).weights, base)
		all = append(all, saved{dir, v.Padded[0], v.train(t, settings{steps: 3}).losses[2]})
	}
	for _, name := range variants(t) {
		add(name, lm.Options{})
	}
	add("gpt2-options", lm.Options{LoRA: &lm.LoRA{Rank: 2, Alpha: 40.5}})
	add("qwen3", lm.Options{LoRA: &lm.LoRA{Rank: 3, Alpha: 60, Targets: []string{"self_attn.k_proj", "up_proj"}}})
	return all
}

func TestWhatIsSavedLoads(t *testing.T) {
	for _, s := range saveAll(t) {
		assert.Equal(t, s.loss, load(t, s.Dir, lm.Options{}).meanLoss(t, s.Batch.packed(), pass{}))
	}
}

func TestPythonLoadsWhatIsSaved(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with transformers and peft")
	}
	all := saveAll(t)
	request, err := json.Marshal(all)
	require.NoError(t, err)
	var stderr strings.Builder
	cmd := exec.CommandContext(t.Context(), python, filepath.Join("testdata", "score.py"))
	cmd.Stdin, cmd.Stderr = bytes.NewReader(request), &stderr
	answer, err := cmd.Output()
	require.NoError(t, err, stderr.String())
	var losses []float64
	require.NoError(t, json.Unmarshal(answer, &losses))
	require.Len(t, losses, len(all))
	for i, s := range all {
		assert.InEpsilon(t, losses[i], s.loss, 1e-6, "folder %d", i)
	}
}

func TestAnAdaptersRevisionIsSavedApartFromItsBase(t *testing.T) {
	var saved strings.Builder
	require.NoError(t, fixture(t, "gpt2", lm.Options{LoRA: &lm.LoRA{Rank: 2, Alpha: 2}}).WriteConfig(&saved, "owner/name", "v2"))
	adapter, err := lm.ParseAdapterConfig([]byte(saved.String()))
	require.NoError(t, err)
	assert.Equal(t, []string{"owner/name", "v2"}, []string{adapter.Base, adapter.Revision})
}
