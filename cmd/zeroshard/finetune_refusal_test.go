package main

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestBadLanguageFlagsAreNamed(t *testing.T) {
	t.Parallel()
	root, model, data := t.TempDir(), tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 20))
	finetune, plan := tuning(model, data, filepath.Join(root, "run"), ""), with("plan --model", model)
	score, complete := with("evaluate --model", model, "--data", data), with("evaluate --prompt rain --model", model)
	const shared = `--seq=1 --seq=0 --seq=99999999 --batch=0 --accumulate=0 --ranks=0 --stage=4 --precision=int8 --optimizer=lion --memory=0
		--momentum=1 --lora-rank=0 --lora-rank=-1 --lora-rank=99999 --lora-targets=c_fc --dropout=1 --dropout=0.999999999 --dropout=-0.1 --dropout=NaN --model= --eps=0.1 `
	for _, c := range []struct {
		command []string
		flags   string
	}{
		{finetune, shared + "--data= --eval-data= --eval-every=0 --eval-every=2 --keep-best --lora-alpha=0 --lora-alpha=NaN --lora-alpha=8 --trace= --prompt=a --processes=2"},
		{plan, shared + "--processes=0 --processes=2 --lr=0.1 --epochs=2 --steps=2 --text-field=body"},
		{score, "--seq=1 --batch=0 --precision=int8 --chat --max-tokens=5 --eps=0.1 --restarts=2 --samples=3 --seed=1 --temperature=1 --system=a --lora-rank=2"},
		{complete, "--max-tokens=0 --temperature=-1 --temperature=NaN --seed=1 --system=a --seq=8 --batch=2 --text-field=body"},
	} {
		for flag := range strings.FieldsSeq(c.flags) {
			name, _, _ := strings.Cut(flag, "=")
			assert.Contains(t, fail(t, statusUsage, append(slices.Clone(c.command), flag)), name)
		}
	}
	assert.Contains(t, fail(t, statusUsage, with("finetune --model", model)), "--data")
	assert.Contains(t, fail(t, statusUsage, with("evaluate --model", model)), "or else --prompt")
	assert.Contains(t, fail(t, statusUsage, with("evaluate --prompt rain --model", trainUnscored(t, tiny.write(t), "--steps 1").dir)), "a language model for --prompt")
	assert.Empty(t, snapshot(t, root))
}

func TestBadLanguageInputHarmsNoOutput(t *testing.T) {
	t.Parallel()
	model, data := tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 20))
	adapter, _ := tinyAdapter(t, "gpt2")
	earlier := tune(t, model, data, "--steps 1").dir
	root := filepath.Dir(earlier)
	before := snapshot(t, root)

	const config, weights = "config.json", "model.safetensors"
	rows := func(text string) []string { return with("--data", saved(t, "a.jsonl", text)) }
	badModel := func(damage func(*testing.T, string)) []string { return with("--model", damagedCopy(t, model, damage)) }
	badAdapter := func(damage func(*testing.T, string)) []string {
		return with("--model", damagedCopy(t, adapter, damage))
	}
	both := map[string][]string{
		"a.jsonl: line 4":            rows(completions(1, 2) + "\n{\"prompt\": oops}\n"),
		`line 2: the row has "body"`: rows("{\"text\": \"a\"}\n{\"body\": \"b\"}\n"),
		"there are no rows":          rows("\n"),
		"too few tokens":             with("--data", saved(t, "a.txt", "")),
		"absent.txt":                 with("--data", filepath.Join(root, "absent.txt")),
		"chat template":              append(rows(conversations(1, 2)), badModel(remove("tokenizer_config.json"))...),
		"longer than the 64 that":    with("--seq 65"),
		"the least that would do":    with("--memory 1MiB"),
		"--offload-dir":              with("--offload-dir", filepath.Join(data, "swap")),
		"give --trace a file":        with("--trace", filepath.Join(data, "trace.json")),

		"there is no folder":              with("--model", filepath.Join(root, "absent")),
		"give the folder":                 with("--model", filepath.Join(model, config)),
		"has no config.json":              badModel(remove(config)),
		"config.json: ":                   badModel(edit(config, func(s string) string { return s[:20] })),
		`"bert"`:                          badModel(replace(config, `"gpt2"`, `"bert"`)),
		"activation_function":             badModel(replace(config, "gelu_new", "mish")),
		"has shape":                       badModel(replace(config, "300", "301")),
		"tokenizer.json":                  badModel(remove("tokenizer.json")),
		weights:                           badModel(remove(weights)),
		"bytes of tensors and it holds":   badModel(edit(weights, func(s string) string { return s[:len(s)/2] })),
		"not a safetensors file":          badModel(edit(weights, func(string) string { return "PK\x03\x04 a pickled state_dict" })),
		"not finite":                      badModel(edit(weights, endInNaN)),
		"adapter_model.safetensors":       badAdapter(remove("adapter_model.safetensors")),
		"use_dora":                        badAdapter(replace("adapter_config.json", `"use_dora": false`, `"use_dora": true`)),
		"the base_model_name_or_path of ": with("--model", filepath.Join(tinyModels, "gpt2-lora")),
	}
	refusals := func(command []string, cases map[string][]string) {
		for want, args := range cases {
			assert.Contains(t, fail(t, statusFailed, slices.Concat(command, args)), want, command[0])
		}
	}
	refusals(with("evaluate --model", model, "--data", data, "--offload-dir", root), both)
	for _, out := range []string{earlier, filepath.Join(root, "new", "run")} {
		finetune := tuning(model, data, out, "--overwrite")
		refusals(finetune, both)
		refusals(finetune, map[string][]string{
			"b.jsonl: line 1":        with("--eval-data", saved(t, "b.jsonl", "[1")),
			"matches no parameter":   with("--freeze q_proj"),
			"leave no parameter":     with("--freeze *"),
			"choose from c_attn":     with("--lora-rank 2 --lora-targets q_proj"),
			"is an adapter already":  with("--lora-rank 2 --model", adapter),
			"--warmup 100 is longer": with("--warmup 100"),
		})
	}
	assert.Contains(t, fail(t, statusFailed, tuning(model, data, earlier, "")), "pass --overwrite")
	assert.Contains(t, fail(t, statusFailed, tuning(model, data, earlier, "--overwrite --precision float16 --loss-scale 1e9")), "lower --lr")
	assert.Equal(t, before, snapshot(t, root))
}

func TestOutIsNeverTheModelOrItsBase(t *testing.T) {
	t.Parallel()
	adapter, base := tinyAdapter(t, "gpt2")
	data, link := saved(t, "a.txt", prose(1, 20)), filepath.Join(t.TempDir(), "link")
	require.NoError(t, os.Symlink(base, link))
	for _, c := range []struct{ model, out, flags string }{
		{base, base, ""}, {base, link, ""}, {base, base, "--lora-rank 2"}, {adapter, adapter, ""}, {adapter, base, ""},
	} {
		before := snapshot(t, c.out)
		assert.Contains(t, fail(t, statusFailed, tuning(c.model, data, c.out, "--overwrite "+c.flags)), "whose weights the run would replace")
		assert.Equal(t, before, snapshot(t, c.out))
	}
}

func TestInterruptedTuningHarmsNoOutput(t *testing.T) {
	t.Parallel()
	model, data := tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 8))
	earlier := tuneAndStop(t, model, data, "--lora-rank 2").dir
	before := snapshot(t, earlier)
	finetune := tuning(model, data, earlier, "--overwrite --epochs 2 --ranks 2 --batch 2 --eval-data", data)
	for _, c := range []struct {
		args       []string
		when, want string
	}{
		{finetune, "8 samples with", "interrupted"},
		{finetune, "after 0 steps", "interrupted"},
		{with("evaluate --prompt rain --model", earlier, "--data", data), "8 samples with", "interrupted"},
	} {
		assert.Equal(t, "zeroshard: "+c.want+"\n", interrupt(t, c.when, c.args), c.when)
		assert.Equal(t, before, snapshot(t, earlier), c.when)
	}
}
