package main

import (
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestNamedColumnsAreLearntShownAndRemembered(t *testing.T) {
	t.Parallel()
	model := tinyModel(t, "gpt2")
	chats := saved(t, "a.jsonl", `{"messages": [{"role": "user", "content": "rain"}, {"role": "assistant", "content": "in Spain"}]}`)
	sheet := saved(t, "a.csv", "id;ask;say\r\n7;rain;in Spain\r\n")
	const flags = "--seq 64 --epochs 2 "
	want, got := tune(t, model, chats, flags), tune(t, model, sheet, flags+"--prompt-field ask --completion-field say")
	assert.True(t, want.sameBits(got))
	assert.Contains(t, got.printed, `Read the fields ["ask" "say"], and ignored ["id"].`)
	assert.Regexp(t, `The first example[^:]*: "[^«]*rain[^«]*«in Spain[^»]*»`, got.printed)
	scoreOn := func(args ...string) string { return succeed(t, with("evaluate --seq 64 --model "+got.dir, args...)) }
	assert.Contains(t, scoreOn(), regexp.MustCompile(`eval_loss .*`).FindAllString(scoreOn("--data", chats), 1)[0])

	out := t.TempDir()
	succeed(t, tuning(model, sheet, out, flags+"--prompt-field ask --completion-field say --resume --steps 1"))
	succeed(t, with("finetune --resume --steps 2 --out", out))
	assert.True(t, want.sameBits(readRun(t, out)))
}

func TestTheLastWindowIsLearnt(t *testing.T) {
	t.Parallel()
	model := numbered(t, tinyModel(t, "gpt2"), 0)
	for tokens, predicted := range map[int]float64{3: 2, 8: 7, 9: 7, 10: 8, 19: 16} {
		text := spelt(slices.Repeat([]int{5}, tokens-1)...) // The end token is added.
		assert.Equal(t, []any{predicted}, tuneAndStop(t, model, saved(t, "a.txt", text), "--seq 8").column("tokens"), fmt.Sprint(tokens, " tokens"))
	}
}

func TestARunKeepsItsRulesOfReading(t *testing.T) {
	t.Parallel()
	model := numbered(t, tinyModel(t, "gpt2"), 0)
	// Whole windows are read alike by all rules. Held-out data may change, and shows which are in force.
	data, held := saved(t, "a.txt", spelt(slices.Repeat([]int{5}, 15)...)), saved(t, "b.txt", spelt(slices.Repeat([]int{5}, 11)...))
	out := t.TempDir()
	succeed(t, tuning(model, data, out, "--seq 8 --epochs 3 --resume --steps 1"))
	predicted := func(out string) any {
		succeed(t, with("finetune --resume --steps 2 --out", out, "--eval-data", held))
		return readRun(t, out).summary["eval_data"].(map[string]any)["predicted"]
	}
	withRules := func(rules any) string {
		return restated(t, out, func(state map[string]any) {
			state["trainer_state"].(map[string]any)["reading_rules"] = rules
		})
	}
	assert.Contains(t, fail(t, statusFailed, with("finetune --resume --out", withRules(99))), "a newer zeroshard")
	assert.InDelta(t, 7, predicted(withRules(nil)), 0)
	assert.InDelta(t, 7+3, predicted(out), 0)
}

const longLlama = `{"model_type": "llama", "vocab_size": 300, "hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1,
	"num_attention_heads": 2, "max_position_embeddings": 1024}`

// replies returns examples whose completions have so many tokens, and then the end token.
func replies(t *testing.T, lengths ...int) string {
	t.Helper()
	var rows strings.Builder
	for i, length := range lengths {
		fmt.Fprintf(&rows, `{"prompt": "<1>", "completion": %q}`, spelt(slices.Repeat([]int{2 + i}, length)...))
	}
	return saved(t, "a.jsonl", rows.String())
}

func TestExamplesAreWholeByDefault(t *testing.T) {
	t.Parallel()
	model, data := numbered(t, generated(t, longLlama), 0), replies(t, 700, 3, 40, 300, 9, 2000, 5)
	tuned := func(flags string, args ...string) results {
		out := t.TempDir()
		succeed(t, with("finetune --in-order --epochs 2 "+flags, append(args, "--model", model, "--data", data, "--out", out)...))
		return readRun(t, out)
	}
	oneByOne, cut := tuned("--batch 1 --accumulate 6"), tuned("--batch 6")
	assert.Subset(t, cut.summary["data"], map[string]any{"longest": 1024.0, "truncated": 1.0, "predicted": 701.0 + 4 + 41 + 301 + 10 + 1023 + 6})
	for _, r := range []results{cut, tuned("--batch 3 --ranks 2")} {
		assert.Equal(t, oneByOne.column("tokens"), r.column("tokens"))
		assert.InEpsilonSlice(t, oneByOne.column("loss"), r.column("loss"), 1e-5)
		assert.InEpsilonSlice(t, oneByOne.column("grad_norm"), r.column("grad_norm"), 1e-4)
	}
	peak := func(r results) float64 { return r.summary["peak_bytes"].(map[string]any)["host"].(float64) }
	assert.Equal(t, peak(oneByOne), peak(cut), "the longest example has a pass to itself")

	scored := tuned("--batch 6", "--eval-data", saved(t, "b.txt", spelt(slices.Repeat([]int{5}, 599)...)))
	assert.True(t, cut.sameBits(scored))
	assert.Subset(t, scored.summary["eval_data"], map[string]any{"longest": 256.0, "predicted": 597.0}, "documents keep their windows")
	assert.Contains(t, succeed(t, with("evaluate --model", model, "--data", data)), "over 2086 tokens")
}

func TestARunByTheFirstRulesKeepsItsSeq(t *testing.T) {
	t.Parallel()
	model, out := numbered(t, generated(t, longLlama), 0), t.TempDir()
	succeed(t, with("finetune --seq 256 --batch 1 --resume --steps 1 --model", model, "--data", replies(t, 700, 300), "--out", out))
	out = restated(t, out, func(state map[string]any) {
		delete(state["trainer_state"].(map[string]any), "reading_rules")
		delete(state["flags"].(map[string]any), "--seq")
	})
	succeed(t, with("finetune --resume --steps 2 --out", out))
	assert.Equal(t, []any{255.0, 255.0}, readRun(t, out).column("tokens"))
}
