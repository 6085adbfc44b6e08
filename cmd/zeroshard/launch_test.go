package main

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// The functions named check are the suite that every kind of launch passes.

func checkTuningGivesTheBitsOfRanks(t *testing.T, l launcherRun, ranks int) {
	model, data, out := tinyModel(t, "gpt2"), saved(t, "a.jsonl", completions(1, 17)), filepath.Join(t.TempDir(), "out")
	const flags = "--batch 2 --accumulate 2 --dropout 0.1 --precision bfloat16 --eval-every 1 --eval-data"
	want := tune(t, model, data, fmt.Sprint("--ranks ", ranks, " ", flags), data)
	printed := l.succeed(t, copies(ranks, tuning(model, data, out, flags, data))...)
	got := readRun(t, out)
	assertSameRun(t, want, got)
	assert.Equal(t, 1, strings.Count(printed, "Fine-tuning"))
	assert.Equal(t, 1, strings.Count(printed, "\nresults "))

	var sent float64
	for _, bytes := range got.column("sent_bytes") {
		assert.Greater(t, bytes, float64(len(got.weights))/2, "a step sends at least the other ranks' share of the gradient")
		sent += bytes.(float64)
	}
	assert.Equal(t, sent, got.number("sent_bytes"))
	assert.GreaterOrEqual(t, got.number("largest_resident_bytes"), got.number("peak_resident_bytes"))
}

func checkAttackGivesTheBitsOfRanks(t *testing.T, l launcherRun, ranks int) {
	// Two batches are scored, so a third rank has none.
	data, out := stripes{height: 4, width: 6, classes: 3, train: 26, test: 60}.write(t), filepath.Join(t.TempDir(), "out")
	const flags = "--delta-init previous"
	want := trainOn(t, data, fmt.Sprint(flags, " --ranks ", ranks))
	l.succeed(t, copies(ranks, training(data, out, flags, nil))...)
	assertSameRun(t, want, readRun(t, out))
	assert.InEpsilon(t, len(readFile(t, want.dir, "report.png")), len(readFile(t, out, "report.png")), 0.1, "the gallery is there")

	evaluate := with("evaluate --attack-steps 2 --eps 0.1,0.3 --model", out, "--data", data)
	assert.Equal(t, succeed(t, evaluate), withoutWarnings(l.succeed(t, copies(ranks, evaluate)...)))
}

// withoutWarnings drops what depends on how the launcher binds processes.
func withoutWarnings(printed string) string {
	lines := slices.Collect(strings.Lines(printed))
	return strings.Join(slices.DeleteFunc(lines, func(line string) bool { return strings.HasPrefix(line, "Warning: the ranks") }), "")
}

func checkErrorsAreToldOnce(t *testing.T, l launcherRun) {
	model, data, out := tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 40)), filepath.Join(t.TempDir(), "out")
	good := tuning(model, data, out, "")
	assert.Regexp(t, "^zeroshard: rank 2: there is no file or folder absent.txt", l.fail(t, statusFailed, good, good, tuning(model, "absent.txt", out, "")))
	assert.Regexp(t, "^zeroshard: unknown flag --bad", l.fail(t, statusUsage, copies(2, with("finetune --bad"))...))
	assert.Regexp(t, "^zeroshard: rank 1: .*--batch", l.fail(t, statusUsage, good, tuning(model, data, out, "--batch 0")))
	assert.NoDirExists(t, out)
	assert.Equal(t, succeed(t, with("finetune --help")), l.succeed(t, copies(2, with("finetune --help"))...))
	plan := with("plan --memory 1GiB --json --model", model)
	assert.Equal(t, 1, strings.Count(l.succeed(t, plan, plan), "\n}"))
}

func TestSimulatedLaunch(t *testing.T) {
	t.Parallel()
	checkTuningGivesTheBitsOfRanks(t, simulated, 3)
	checkAttackGivesTheBitsOfRanks(t, simulated, 3)
	checkErrorsAreToldOnce(t, simulated)
}

func TestProcessesThatDifferAreRefused(t *testing.T) {
	t.Parallel()
	model, text, out := tinyModel(t, "gpt2"), prose(1, 40), filepath.Join(t.TempDir(), "out")
	data, swapped := saved(t, "a.txt", text), saved(t, "a.txt", strings.Replace(text, "rain", "rian", 1))
	weights := []byte(readFile(t, model, "model.safetensors"))
	for i := len(weights) / 2; i < len(weights); i += 4 {
		weights[i] ^= 1
	}
	retrained := tinyModel(t, "gpt2")
	writeFile(t, filepath.Join(retrained, "model.safetensors"), string(weights))
	for want, other := range map[string][]string{
		"their arguments: rank 0 has --lr=0.01, but rank 1 has --lr=0.5;":   tuning(model, data, out, "--lr 0.5"),
		"their arguments: rank 0 has no --steps, but rank 1 has --steps=2;": tuning(model, data, out, "--steps 2"),
		"their arguments: rank 0 has the command finetune, but":             with("adversarial"),
		"their arguments: rank 0 has no --eval-data, but":                   tuning(model, data, out, "--eval-data", data),
		`their --data: rank 0 has \d+ samples with the checksum`:            tuning(model, swapped, out, ""),
		"their --model: rank 0 has a config.json with":                      tuning(tinyModel(t, "llama"), data, out, ""),
		`their --model: rank 0 has \d+ tensors whose first weights`:         tuning(retrained, data, out, ""),
	} {
		assert.Regexp(t, "^zeroshard: ranks differ in "+want, launcherRun(simulated).fail(t, statusFailed, tuning(model, data, out, ""), other))
	}
	more := tiny
	more.train++
	assert.Contains(t, launcherRun(simulated).fail(t, statusFailed, training(tiny.write(t), out, "", nil), training(more.write(t), out, "", nil)), "rank 1 has 27 samples")
	assert.Contains(t, launcherRun(simulated).fail(t, statusUsage, copies(2, tuning(model, data, out, "--ranks 3"))...), "the 2 that the launcher started")
	assert.NoDirExists(t, out)
}

func TestProcessesWithDifferentBudgetsGiveTheSameBitsAndTraceApart(t *testing.T) {
	t.Parallel()
	model, data, out, traces := generated(t, strings.Replace(widerGPT2, `"n_layer": 3`, `"n_layer": 6`, 1)), saved(t, "a.txt", prose(1, 5)), t.TempDir(), t.TempDir()
	const flags = "--seq 8 --batch 1 --ranks 2 --steps 1"
	under := func(memory string) []string {
		return tuning(model, data, out, flags, "--trace", filepath.Join(traces, "t.json"), "--memory", memory)
	}
	complaint := launcherRun(simulated).fail(t, statusFailed, under("1GiB"), under("1KiB"))
	require.Regexp(t, "^zeroshard: rank 1: .*"+leastMemory.String(), complaint)
	launcherRun(simulated).succeed(t, under("1GiB"), under(leastMemory.FindStringSubmatch(complaint)[1]+"KiB"))
	assert.True(t, tuneAndStop(t, model, data, flags).sameBits(readRun(t, out)))
	assert.NotContains(t, readFile(t, traces, "t.json"), `"pool spill`)
	assert.Contains(t, readFile(t, traces, "t.rank1.json"), `"pool spill`, "only rank 1 offloads")
}

func TestProcessesShareRankZerosNewFolder(t *testing.T) {
	model, data := tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 40))
	t.Chdir(t.TempDir())
	printed := launcherRun(simulated).succeed(t, copies(2, with("finetune --steps 1 --seq 8 --model", model, "--data", data))...)
	runs, err := os.ReadDir("runs")
	require.NoError(t, err)
	require.Len(t, runs, 1)
	assert.Contains(t, printed, runs[0].Name())
	assert.FileExists(t, filepath.Join("runs", runs[0].Name(), "summary.json"))
}

func TestLanguageModelIsScoredByProcesses(t *testing.T) {
	t.Parallel()
	args := with("evaluate --seq 8 --batch 2 --max-tokens 3 --prompt the --model", tinyModel(t, "llama"), "--data", saved(t, "a.txt", prose(1, 20)))
	assert.Equal(t, succeed(t, append(with("", args...), "--ranks", "2")), launcherRun(simulated).succeed(t, args, args))
}
