package lm_test

import (
	"math"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/zero"
)

func namesOf(specs []zero.Spec, frozen bool) (names []string) {
	for _, spec := range specs {
		if spec.Frozen == frozen {
			names = append(names, strings.TrimPrefix(spec.Name, "transformer."))
		}
	}
	return names
}

func TestFreezePatterns(t *testing.T) {
	for pattern, want := range map[string][]string{
		"wte":                    {"wte.weight"},
		"transformer.wpe.weight": {"wpe.weight"},
		"h.0.ln_1":               {"h.0.ln_1.weight", "h.0.ln_1.bias"},
		"*.w?e.*":                {"wte.weight", "wpe.weight"},
		"*mlp*proj.bias":         {"h.0.mlp.c_proj.bias", "h.1.mlp.c_proj.bias"},
	} {
		net := newNet(t, "testdata/gpt2", lm.Options{Freeze: []string{pattern}})
		assert.Equal(t, want, namesOf(net.Specs(0), true), pattern)
	}
}

func TestFrozenWeightsAreSavedAsTheyCame(t *testing.T) {
	for _, patterns := range [][]string{{"embed_tokens", "k_proj", "0.mlp.up_proj.weight"}, {"model"}} {
		v := fixture(t, "llama", lm.Options{Freeze: patterns})
		trained := v.train(t, settings{steps: 2, pass: recomputeAll, engine: zero.Config{Precision: device.BFloat16}})
		before, after := v.values(t), load(t, v.save(t, trained.weights, ""), lm.Options{}).values(t)
		for _, spec := range v.specs {
			assert.Equal(t, spec.Frozen, slices.Equal(before[spec.Name], after[spec.Name]), spec.Name)
		}
	}
}

func TestBadOptions(t *testing.T) {
	config, err := lm.ParseConfig(readFile(t, "testdata/gpt2/config.json"))
	require.NoError(t, err)
	for want, options := range map[string]lm.Options{
		`"ln" matches no parameter`:        {Freeze: []string{"wte", "ln"}},
		`"h.*" matches no parameter`:       {Freeze: []string{"h.*"}},
		`"" matches no parameter`:          {Freeze: []string{""}},
		"leave no parameter to train":      {Freeze: []string{"*"}},
		"no parameter to train":            {Freeze: []string{"lora_A", "lora_B"}, LoRA: &lm.LoRA{Rank: 1}},
		"dropout is 1":                     {Dropout: 1},
		"rank is 0":                        {LoRA: &lm.LoRA{}},
		"alpha is NaN":                     {LoRA: &lm.LoRA{Rank: 1, Alpha: math.NaN()}},
		`"proj" is no linear layer`:        {LoRA: &lm.LoRA{Rank: 1, Targets: []string{"c_fc", "proj"}}},
		"choose from c_attn, c_proj, c_fc": {LoRA: &lm.LoRA{Rank: 1, Targets: []string{"lm_head"}}},
	} {
		_, err := lm.New(config, options)
		assert.ErrorContains(t, err, want)
	}
}

func TestLoRATargets(t *testing.T) {
	net := newNet(t, "testdata/gpt2", lm.Options{LoRA: &lm.LoRA{Rank: 2, Targets: []string{"attn.c_proj"}}, Freeze: []string{"h.0"}})
	assert.Equal(t, []string{"h.1.attn.c_proj.lora_A.weight", "h.1.attn.c_proj.lora_B.weight"}, namesOf(net.Specs(0), false))
	net = newNet(t, "testdata/llama", lm.Options{LoRA: &lm.LoRA{Rank: 2}})
	assert.Len(t, namesOf(net.Specs(0), false), 2*7*2, "blocks, linear layers, matrices")
}

func TestNewAdaptersChangeNothing(t *testing.T) {
	plain, adapted := fixture(t, "gpt2", lm.Options{}), fixture(t, "gpt2", lm.Options{LoRA: &lm.LoRA{Rank: 8}})
	assert.Equal(t, plain.meanLoss(t, plain.Batches[0], pass{}), adapted.meanLoss(t, plain.Batches[0], pass{}))

	const name, bound = "transformer.h.0.mlp.c_proj.lora_A.weight", 1.0 / 8 // of 64 inputs
	a := adapted.values(t)[name]
	assert.InEpsilon(t, bound, slices.Max(a), 0.02)
	assert.InEpsilon(t, -bound, slices.Min(a), 0.02)
	adapted.specs = blank(adapted.Specs(2))
	assert.NotEqual(t, a, adapted.values(t)[name], "another seed")
	_, engine := adapted.bind(t, zero.Config{Precision: device.BFloat16})
	assert.Equal(t, device.Float32, engine.Param(name).DType())
	assert.Equal(t, device.BFloat16, engine.Param("transformer.wte.weight").DType())
}

func TestAdapterRefusals(t *testing.T) {
	for text, want := range map[string]string{
		`"peft_type": "IA3"`:           `peft_type is "IA3"`,
		`"task_type": "SEQ_CLS"`:       "task_type",
		`"use_dora": true`:             "use_dora",
		`"bias": "all"`:                `bias is "all"`,
		`"modules_to_save": ["wte"]`:   "modules_to_save",
		`"rank_pattern": {"c_fc": 2}`:  "rank_pattern",
		`"layers_to_transform": 0`:     "layers_to_transform",
		`"init_lora_weights": "pissa"`: "pissa",
		`"r": 0`:                       "r is 0",
		`"target_modules": null`:       "target_modules",
		`"target_modules": "` + strings.Repeat("a{999}", 200) + `"`: "at most 1 KiB",
		`"target_modules": []`:          "target_modules",
		`"target_modules": "(?!wte).*"`: "target_modules",
	} {
		_, err := lm.ParseAdapterConfig([]byte(`{"peft_type": "LORA", "target_modules": ["c_fc"], ` + text + "}"))
		assert.ErrorContains(t, err, want)
	}
}

func TestAdapterMustFitItsConfig(t *testing.T) {
	for text, want := range map[string]string{
		`"r": 4, "target_modules": "all-linear"`:                           "",
		`"r": 4, "target_modules": ["c_attn", "c_proj", "c_fc", "q_proj"]`: "",
		`"r": 4, "target_modules": ["c_attn", "c_proj"]`:                   `c_fc.lora_A.weight" that the model lacks`,
		`"r": 8, "target_modules": "all-linear"`:                           `c_attn.lora_A.weight" has shape [4 16]`,
	} {
		adapter, err := lm.ParseAdapterConfig([]byte(`{"peft_type": "LORA", ` + text + "}"))
		require.NoError(t, err)
		net := newNet(t, "testdata/gpt2", lm.Options{LoRA: &adapter.LoRA})
		if err = net.InitAdapterFrom(net.Specs(0), openFolder(t, filepath.Join("testdata", "gpt2-lora"), "adapter_model")); want == "" {
			assert.NoError(t, err)
		} else {
			assert.ErrorContains(t, err, want)
		}
	}
}

func FuzzParseAdapterConfig(f *testing.F) {
	addFiles(f, "testdata/*/adapter_config.json")
	config, err := lm.ParseConfig(readFile(f, "testdata/gpt2/config.json"))
	require.NoError(f, err)
	f.Fuzz(func(t *testing.T, data []byte) {
		adapter, err := lm.ParseAdapterConfig(data)
		if err == nil {
			_, err = lm.New(config, lm.Options{LoRA: &adapter.LoRA})
		}
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
		}
	})
}
