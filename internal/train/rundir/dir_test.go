package rundir

import (
	"encoding/json"
	"io"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func claim(t *testing.T, path string, overwrite bool) *Dir {
	t.Helper()
	dir, err := Claim(path, overwrite)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	return dir
}

func contents(t *testing.T, path string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(path)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		content, _ := os.ReadFile(filepath.Join(path, entry.Name()))
		files[entry.Name()] = string(content)
	}
	return files
}

func TestRunThatNeverStartsLeavesNothing(t *testing.T) {
	root := t.TempDir()
	require.NoError(t, claim(t, filepath.Join(root, "runs", "one"), false).Close())
	assert.Empty(t, contents(t, root))
}

func TestTwoRunsCannotShareAFolder(t *testing.T) {
	path := t.TempDir()
	first := claim(t, path, false)
	for range 2 {
		_, err := Claim(path, true)
		require.ErrorContains(t, err, "another run is using")
	}
	require.NoError(t, first.Close())
	claim(t, path, false)
}

func fill(t *testing.T, path string, files map[string]string) {
	t.Helper()
	for name, content := range files {
		require.NoError(t, os.MkdirAll(filepath.Dir(filepath.Join(path, name)), 0o700))
		require.NoError(t, os.WriteFile(filepath.Join(path, name), []byte(content), 0o600))
	}
}

func TestResultsGoOnlyWhenAnOverwritingRunHasWeights(t *testing.T) {
	path := t.TempDir()
	earlier := map[string]string{Weights: "old", Summary: "old", "notes.txt": "mine"}
	fill(t, path, earlier)
	_, err := Claim(path, false)
	require.ErrorContains(t, err, "earlier run's summary.json")
	require.NoError(t, claim(t, path, true).Close())
	assert.Equal(t, earlier, contents(t, path))

	for _, c := range []struct {
		write string
		want  map[string]string
	}{
		{Config, earlier},
		{Weights, map[string]string{Weights: "1\n", Metrics: "", "notes.txt": "mine"}},
	} {
		dir := claim(t, path, true)
		require.NoError(t, dir.Start())
		assert.Equal(t, []string{Metrics}, resultsIn(path))
		assert.Equal(t, map[string]string{Weights: "old", Summary: "old"}, contents(t, filepath.Join(path, aside)))
		require.NoError(t, dir.WriteJSON(c.write, 1))
		require.NoError(t, dir.Close())
		assert.Equal(t, c.want, contents(t, path))
	}
}

func TestNextRunSettlesWhatAKilledOneLeft(t *testing.T) {
	const whole, moving = aside + "/", aside + partial + "/"
	for when, c := range map[string]struct {
		left map[string]string
		want string
	}{
		"before moving":   {map[string]string{moving + ".hidden": "", Weights: "old", Config: "old"}, "old"},
		"while moving":    {map[string]string{moving + Weights: "old", Config: "old"}, "old"},
		"before starting": {map[string]string{whole + Weights: "old", whole + Config: "old"}, "old"},
		"while saving":    {map[string]string{whole + Weights: "old", whole + Config: "old", Config: "new", Metrics: "new", Weights + partial: "n"}, "old"},
		"after saving":    {map[string]string{whole + Weights: "old", whole + Summary: "old", Config: "new", Weights: "new"}, "new"},
	} {
		path := t.TempDir()
		fill(t, path, c.left)
		_, err := Claim(path, false)
		require.ErrorContains(t, err, "pass --overwrite", when)
		assert.Equal(t, map[string]string{Weights: c.want, Config: c.want}, contents(t, path), when)
	}
}

func TestFailedWriteKeepsTheOldFile(t *testing.T) {
	dir := claim(t, t.TempDir(), false)
	require.NoError(t, dir.WriteJSON(Summary, "old"))
	err := dir.Write(Summary, func(w io.Writer) error {
		_, _ = io.WriteString(w, "half of the n")
		return assert.AnError
	})
	require.ErrorIs(t, err, assert.AnError)
	require.ErrorContains(t, dir.WriteJSON(filepath.Join("absent", Summary), "new"), "cannot write to")
	require.NoError(t, dir.Close())
	assert.Equal(t, map[string]string{Summary: "\"old\"\n"}, contents(t, dir.path))
}

func TestMetricsStayValidJSON(t *testing.T) {
	dir := claim(t, t.TempDir(), false)
	require.NoError(t, dir.Start())
	require.NoError(t, dir.Log(Step{Step: 1, Epoch: 1, Loss: Float(math.NaN()), GradNorm: Float(math.Inf(1)), LR: 0.5, Skipped: true}))
	assert.JSONEq(t, `{"step": 1, "epoch": 1, "loss": null, "grad_norm": null, "lr": 0.5, "loss_scale": 0,
		"skipped": true, "seconds": 0, "host_bytes": 0, "disk_bytes": 0, "sent_bytes": 0}`, contents(t, dir.path)[Metrics])
}

func TestOptionalMetricsAppearEvenIfZero(t *testing.T) {
	line, err := json.Marshal(Step{Accuracy: new(Float(0)), EvalLoss: new(Float(math.NaN())), Tokens: 7})
	require.NoError(t, err)
	assert.Contains(t, string(line), `"accuracy":0,"eval_loss":null,"tokens":7`)
}

func TestOverwritingLeavesNoFileOfAnotherLanguageModel(t *testing.T) {
	for _, weights := range []string{Weights, AdapterWeights} {
		path := t.TempDir()
		for _, name := range []string{
			"config.json", "model.safetensors", "model.safetensors.index.json", "adapter_config.json", "adapter_model.safetensors",
			"generation_config.json", "tokenizer.json", "tokenizer_config.json", "special_tokens_map.json", "chat_template.jinja",
			"README.md", "model-00001-of-00002.safetensors",
		} {
			fill(t, path, map[string]string{name: "old"})
		}
		dir := claim(t, path, true)
		require.NoError(t, dir.Start())
		require.NoError(t, dir.WriteJSON("tokenizer.json", 1))
		require.NoError(t, dir.WriteJSON(weights, 2))
		require.NoError(t, dir.Close())
		want := map[string]string{"tokenizer.json": "1\n", weights: "2\n", Metrics: "", "README.md": "old", "model-00001-of-00002.safetensors": "old"}
		assert.Equal(t, want, contents(t, path))
	}
}
