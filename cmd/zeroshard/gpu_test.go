//go:build linux && !race

package main

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
)

// A rig is the environment of a command that runs on GPUs. Each has a process of its own, since NVIDIA's libraries are
// loaded once.
type rig []string

// withGPUs returns a rig that sees so many, or skips the test.
func withGPUs(t *testing.T, n int) rig {
	t.Helper()
	environment := gputest.Environment(t)
	count, err := cuda.Count()
	require.NoError(t, err)
	if count < n {
		t.Skipf("there are only %d GPUs", count)
	}
	visible := []string{"0", "1"}
	if given := os.Getenv("CUDA_VISIBLE_DEVICES"); given != "" {
		visible = strings.Split(given, ",")
	}
	return append(environment, "CUDA_VISIBLE_DEVICES="+strings.Join(visible[:n], ","))
}

// without hides libraries behind empty files, at which the system's loader gives up.
func (r rig) without(t *testing.T, libraries ...string) rig {
	t.Helper()
	dir, path := t.TempDir(), os.Getenv("LD_LIBRARY_PATH")
	for _, library := range libraries {
		writeFile(t, filepath.Join(dir, library), "")
	}
	for _, setting := range r {
		if value, ok := strings.CutPrefix(setting, "LD_LIBRARY_PATH="); ok {
			path = value
		}
	}
	return append(slices.Clone(r), "LD_LIBRARY_PATH="+dir+":"+path)
}

// alone is the launch of a single command.
func (r rig) alone() launcherRun {
	return func(t *testing.T, commands ...[]string) ending {
		t.Helper()
		var stdout, stderr strings.Builder
		cmd := itself(t, slices.Concat(commands[0], with("--device cuda")))
		cmd.Env, cmd.Stdout, cmd.Stderr = slices.Concat(cmd.Env, r, []string{asRank + "=1"}), &stdout, &stderr
		require.NoError(t, cmd.Start())
		_ = cmd.Wait() // The status tells.
		return ending{cmd.ProcessState.ExitCode(), stdout.String(), stderr.String()}
	}
}

func (r rig) tune(t *testing.T, model, data, flags string) results {
	t.Helper()
	out := t.TempDir()
	printed := r.alone().succeed(t, tuning(model, data, out, flags))
	run := readRun(t, out)
	run.printed = printed
	return run
}

func (r results) peak(tier string) float64 {
	return r.summary["peak_bytes"].(map[string]any)[tier].(float64)
}

func assertCloseSteps(t *testing.T, want, got results) {
	t.Helper()
	for _, field := range []string{"loss", "grad_norm"} {
		assert.InEpsilonSlice(t, want.column(field), got.column(field), 1e-4, field)
	}
}

func TestTuningOnAGPUFollowsTheCPU(t *testing.T) {
	t.Parallel()
	g, model, data := withGPUs(t, 1), tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 20))
	const flags = "--seq 8 --batch 2 --steps 3"
	got := g.tune(t, model, data, flags)
	assertCloseSteps(t, tuneAndStop(t, model, data, flags), got)
	assert.Contains(t, got.printed, "Computing on cuda:0")
	assert.Len(t, got.summary["gpus"], 1)
	assert.Positive(t, got.metrics[0]["device_bytes"])

	evaluate := with("evaluate --seq 8 --max-tokens 2 --prompt rain --model", got.dir, "--data", saved(t, "b.txt", prose(2, 3)))
	loss := func(printed string) float64 { return numberAfter(t, `eval_loss +`, printed) }
	assert.InDelta(t, loss(succeed(t, evaluate)), loss(g.alone().succeed(t, evaluate)), 2e-4)
}

func TestAttackOnAGPUFollowsTheCPU(t *testing.T) {
	t.Parallel()
	g, data := withGPUs(t, 1), stripes{height: 4, width: 6, classes: 3, train: 4, test: 1}.write(t)
	var out string
	// TRADES in L2 is left out. Its first gradient is a difference of nearly equal numbers, which shows the last bits of exp.
	for _, method := range []string{"", "--method trades --attack-steps 2", "--method pgd --attack-steps 2 --norm l2 --awp 0.01 --ema 0.5"} {
		flags := method + " --batch 1 --epochs 1"
		out = t.TempDir()
		assert.Contains(t, g.alone().succeed(t, training(data, out, flags, nil)), "share a GPU")
		assertCloseSteps(t, trainUnscored(t, data, flags), readRun(t, out))
	}

	evaluate := with("evaluate --attack-steps 1 --model", out, "--data", data)
	scores := func(printed string) string {
		_, after, found := strings.Cut(printed, "clean accuracy")
		require.True(t, found, printed)
		return after
	}
	assert.Equal(t, scores(succeed(t, evaluate)), scores(g.alone().succeed(t, evaluate)))
}

func TestQuantisedTuningOfExamplesOnAGPUFollowsTheCPU(t *testing.T) {
	t.Parallel()
	g, data := withGPUs(t, 1), saved(t, "a.jsonl", completions(1, 8)) // of unequal lengths, so end to end in a pass
	const flags = "--steps 3 --lr 1e-3 --lora-rank 2 --quantize nf4 --optimizer adamw8bit"
	assertCloseSteps(t, tuneAndStop(t, tinyModel(t, "llama"), data, flags), g.tune(t, tinyModel(t, "llama"), data, flags+" --device-memory min"))
}

func numberAfter(t *testing.T, pattern, text string) float64 {
	t.Helper()
	found := regexp.MustCompile(pattern + `([\d.]+)`).FindStringSubmatch(text)
	require.NotNil(t, found, "%s has no %s", text, pattern)
	number, err := strconv.ParseFloat(found[1], 64)
	require.NoError(t, err)
	return number
}

func TestStateThatExceedsAGPUMovesAndGivesTheSameBits(t *testing.T) {
	t.Parallel()
	g, model, data := withGPUs(t, 1), generated(t, widerGPT2), saved(t, "a.txt", prose(1, 5))
	const flags = "--seq 4 --batch 1 --steps 3 "
	refusal := func(budgets string) string {
		return g.alone().fail(t, statusFailed, tuning(model, data, t.TempDir(), flags+budgets))
	}
	complaint := refusal("--device-memory 1MiB --memory 1MiB")
	device, host := int(numberAfter(t, "would do is --device-memory ", complaint)), int(numberAfter(t, "would do is --memory ", complaint))
	assert.NotRegexp(t, leastMemory, refusal(fmt.Sprintf("--device-memory %dKiB --memory %dKiB", device-1, host)))

	unbounded := g.tune(t, model, data, flags)
	state := 3 * float64(len(unbounded.weights)) // with AdamW's two moments
	assert.Greater(t, unbounded.peak("device"), state)
	assert.Zero(t, unbounded.peak("disk"))

	for name, c := range map[string]struct{ budgets, tier string }{
		"in part to the host": {fmt.Sprintf("--device-memory %dKiB", device+int(state)/2>>10), "host"},
		"to the host":         {"--device-memory min", "host"},
		"to the disk":         {fmt.Sprintf("--device-memory %dKiB --memory %dKiB", device, host), "disk"},
	} {
		t.Run(name, func(t *testing.T) {
			run := g.tune(t, model, data, flags+c.budgets)
			assert.Less(t, run.peak("device"), state)
			assert.Greater(t, run.peak(c.tier), unbounded.peak(c.tier)+state/4)
			assert.Equal(t, c.tier == "disk", run.number("disk_read_bytes") > 0)
			assert.LessOrEqual(t, run.number("peak_resident_bytes"), run.number("memory_budget_bytes"))
			assert.True(t, unbounded.sameBits(run))
			assert.Equal(t, unbounded.column("grad_norm"), run.column("grad_norm"))

			p := planOf(t, model, "--seq 4 --batch 1 --device cuda "+c.budgets)
			assert.EqualValues(t, device<<10, p.DeviceLeast)
			assert.EqualValues(t, run.number("planned_device_bytes"), p.Device)
			assert.LessOrEqual(t, run.peak("device"), float64(p.Device-gpu.DeviceOverhead))
		})
	}
}

func TestRanksOnNCCLGiveTheBitsOfRanksThatShareAGPU(t *testing.T) {
	t.Parallel()
	one, two := withGPUs(t, 1), withGPUs(t, 2)
	model, data := tinyModel(t, "gpt2"), saved(t, "a.txt", prose(1, 20))
	const flags = "--seq 4 --batch 1 --steps 2 --ranks 2"
	shared := one.without(t, "libnccl.so.2").tune(t, model, data, flags)
	assert.Contains(t, shared.printed, "without NCCL")

	apart := two.tune(t, model, data, flags)
	assert.Contains(t, apart.printed, "through NCCL")
	assert.Len(t, apart.summary["gpus"], 2)
	assert.Greater(t, apart.number("planned_device_bytes"), shared.number("planned_device_bytes")+900<<20, "with NCCL's buffers")
	assert.True(t, shared.sameBits(apart))

	for want, gpus := range map[string]rig{"without NCCL": one, "through NCCL": two} {
		t.Run("under MPI "+want, func(t *testing.T) {
			out := t.TempDir()
			cmd := mpitest.OpenMPI.Command(t, 2, os.Args[0], tuning(model, data, out, flags+" --device cuda")...)
			cmd.Env = slices.Concat(cmd.Env, gpus, []string{asRank + "=1"})
			printed, err := cmd.CombinedOutput()
			require.NoError(t, err, "%s", printed)
			assert.Contains(t, string(printed), want)
			assert.True(t, shared.sameBits(readRun(t, out)))
		})
	}
}

func TestWhatAGPULacksIsNamed(t *testing.T) {
	t.Parallel()
	for want, lacking := range map[string]func(*testing.T) rig{
		"cannot load NVIDIA's driver": func(t *testing.T) rig { return rig{}.without(t, "libcuda.so.1") },
		"finds no GPU":                func(t *testing.T) rig { return withGPUs(t, 0) },
		"cannot load NVRTC":           func(t *testing.T) rig { return withGPUs(t, 1).without(t, "libnvrtc.so.12", "libnvrtc.so.13") },
		"cannot load cuBLAS":          func(t *testing.T) rig { return withGPUs(t, 1).without(t, "libcublas.so.12", "libcublas.so.13") },
		"cannot load NCCL":            func(t *testing.T) rig { return withGPUs(t, 2).without(t, "libnccl.so.2") },
	} {
		t.Run(want, func(t *testing.T) {
			g, out := lacking(t).alone(), filepath.Join(t.TempDir(), "out")
			assert.Contains(t, g.fail(t, statusFailed, training(tiny.write(t), out, "", nil)), want)
			assert.NoDirExists(t, out)
			assert.Contains(t, g.fail(t, statusFailed, with("evaluate --ranks 2 --prompt a --model", tinyModel(t, "gpt2"))), want)
		})
	}
}

func TestPlanForGPUsNeedsNone(t *testing.T) {
	t.Parallel()
	config, none := saved(t, "a.json", widerLlama), rig{}.without(t, "libcuda.so.1").alone()
	printed := none.succeed(t, with("plan --device-memory 1MiB --model", config))
	assert.Contains(t, printed, "does not fit")
	least := fmt.Sprint("plan --device-memory ", numberAfter(t, "--device-memory ", printed), "MiB --model")
	assert.NotContains(t, none.succeed(t, with(least, config)), "does not fit")
	assert.Regexp(t, "pinned on the host +0 B\n", none.succeed(t, with("plan --model", config)))
}
