package main

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

const unrulyName = "a\x1b[2J\u009b\u202e\nb"

// programsCheckpoint returns the folder in which a program saved an engine after one step.
func programsCheckpoint(t *testing.T) (dir string) {
	t.Helper()
	specs := []zero.Spec{nn.Constant("w", 1, 40, 30), nn.Constant(unrulyName, 1e5, 2), nn.Constant("mean", 3, 5)}
	specs[1].Frozen, specs[2].Kind = true, zero.Buffer
	config := zero.Config{Rule: optim.NewAdamW(0.1), Precision: device.BFloat16, LossScale: clip.LossScale{Initial: 512, GrowthInterval: 100}}
	engine, err := zero.New(t.Context(), comm.Single(), specs, config)
	require.NoError(t, err)
	defer engine.Abort()
	require.NoError(t, engine.Backward(t.Context(), func(pass *zero.Pass) error {
		return pass.Add(engine.Param("w"), device.Floats(make([]float32, 1200)))
	}))
	_, err = engine.Step(t.Context())
	require.NoError(t, err)
	dir = t.TempDir()
	require.NoError(t, engine.Save(t.Context(), dir))
	return dir
}

func TestInspectDescribes(t *testing.T) {
	t.Parallel()
	dir := programsCheckpoint(t)
	printed := succeed(t, with("inspect --parameters", dir))
	assert.Regexp(t, `^checkpoint .*\nformat +version 1\nsteps taken +1\nranks +1\nsize +1\d KiB\n`, printed)
	_, rest, _ := strings.Cut(printed, "KiB\n")
	assert.Equal(t, `parameters       dense float32: 1,200 values in 1 tensor
                 buffer float32: 5 values in 1 tensor
                 frozen dense bfloat16: 2 values in 1 tensor
optimizer state  exp_avg: 1,200 values in 1 tensor
                 exp_avg_sq: 1,200 values in 1 tensor
loss scale       512, dynamic

name                       shape    kind          type      updates
w                          [40 30]  dense         float32   1
"a\x1b[2J\u009b\u202e\nb"  [2]      frozen dense  bfloat16  0
mean                       [5]      buffer        float32   0

Every byte is as it was saved.
`, rest)
	assert.NotContains(t, succeed(t, with("inspect", dir)), "shape")
}

func TestDamageIsNamedByInspectAndExport(t *testing.T) {
	t.Parallel()
	const shard = "save-000001-rank-00000.arrow"
	whole := programsCheckpoint(t)
	flip := func(name string, at int) func(*testing.T, string) {
		return edit(name, func(s string) string { return s[:at] + string([]byte{s[at] ^ 1}) + s[at+1:] })
	}
	for want, damage := range map[string]func(*testing.T, string){
		shard + " is damaged: the":    flip(shard, 3000),
		shard + " is damaged: it has": edit(shard, func(s string) string { return s[:len(s)-1] }),
		shard + " is missing":         remove(shard),
		"manifest.json is damaged":    replace("manifest.json", `"steps": 1`, `"steps": 2`),
		"has format version 3":        replace("manifest.json", `"version": 1`, `"version": 3`),
		"there is no checkpoint in":   remove("manifest.json"),
	} {
		dir, out := damagedCopy(t, whole, damage), t.TempDir()
		assert.Contains(t, fail(t, statusFailed, with("inspect", dir)), want)
		assert.Contains(t, fail(t, statusFailed, with("export", dir, "--out", out)), want)
		assert.Empty(t, snapshot(t, out), want)
	}
	assert.Contains(t, fail(t, statusFailed, with("inspect", filepath.Join(whole, shard))), "is a file")
	assert.Contains(t, fail(t, statusFailed, with("inspect", filepath.Join(whole, "absent"))), "there is no folder")
	fail(t, statusUsage, with("inspect"))
	fail(t, statusUsage, with("inspect", ""))
}

func TestExportReplacesNothingUnasked(t *testing.T) {
	t.Parallel()
	dir, out := programsCheckpoint(t), t.TempDir()
	export, file := with("export", dir, "--out", out), filepath.Join(out, "model.safetensors")
	assert.Contains(t, succeed(t, export), "Wrote "+file+": 1,207 values in 3 tensors")
	first := snapshot(t, out)
	assert.Contains(t, fail(t, statusFailed, export), "pass --overwrite")
	assert.Contains(t, fail(t, statusFailed, append(export, with("--overwrite --precision float16")...)),
		`tensor "a\x1b[2J\u009b\u202e\nb" holds 99840, which is too large for float16; choose a --precision`)
	assert.Equal(t, first, snapshot(t, out))

	succeed(t, append(export, with("--overwrite --precision bfloat16")...))
	info, err := os.Stat(file)
	require.NoError(t, err)
	assert.InDelta(t, len(first["model.safetensors"])-2*1202, info.Size(), 8, "but for the header's padding")
}
