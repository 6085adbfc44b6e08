package main

import (
	"fmt"
	"regexp"
	"slices"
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
