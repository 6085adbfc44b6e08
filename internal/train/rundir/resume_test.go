package rundir

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const (
	manifest = Checkpoint + "/manifest.json"
	shard    = Checkpoint + "/save-000001-rank-00000.arrow"
)

func resume(t *testing.T, files map[string]string) *Dir {
	t.Helper()
	path := t.TempDir()
	fill(t, path, files)
	dir, err := ClaimToResume(path, false)
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, dir.Close()) })
	return dir
}

func TestResumingNeverReplacesWhatItCannotContinue(t *testing.T) {
	for names, refused := range map[string]string{
		"":                                       "",
		Metrics + " " + Config + " " + shard:     "",
		manifest:                                 "",
		manifest + " " + Weights + " " + Summary: "",
		Metrics + " " + Weights:                  Weights,
		Metrics + " " + AdapterWeights:           AdapterWeights,
		Config:                                   Config,
		shard:                                    Checkpoint,
	} {
		path := t.TempDir()
		for name := range strings.FieldsSeq(names) {
			fill(t, path, map[string]string{name: "old"})
		}
		dir, err := ClaimToResume(path, false)
		if refused != "" {
			require.ErrorContains(t, err, "has no checkpoint to resume, and starting afresh would replace its "+refused)
			dir, err = ClaimToResume(path, true)
		}
		require.NoError(t, err, names)
		require.NoError(t, dir.Close())
	}
}

func TestACheckpointThatLostItsManifestIsNotTakenForNone(t *testing.T) {
	path := t.TempDir()
	fill(t, path, map[string]string{Metrics: "", Checkpoint + "/save-000002-rank-00000.arrow": ""})
	_, err := ClaimToResume(path, false)
	require.ErrorContains(t, err, "has lost its manifest.json")
	dir, err := ClaimToResume(path, true)
	require.NoError(t, err)
	require.NoError(t, dir.Close())
}

func TestStartingAfreshDeletesNothingThatNoRunWrote(t *testing.T) {
	for name, want := range map[string]string{
		Checkpoint + "/" + Weights: `"model.safetensors" in it, which no run wrote`,
		Checkpoint + "/best/a.pt":  `"best" in it`,
		Checkpoint:                 "is not a run's checkpoint",
	} {
		path := t.TempDir()
		fill(t, path, map[string]string{Metrics: "", name: "mine"})
		_, err := Claim(path, true)
		require.ErrorContains(t, err, want)
		_, err = ClaimToResume(path, false)
		require.ErrorContains(t, err, want)
	}
	path := t.TempDir()
	fill(t, path, map[string]string{manifest: "", shard: "", Checkpoint + "/.DS_Store": ""})
	require.NoError(t, claim(t, path, true).Close())
	resume(t, map[string]string{manifest: "", Checkpoint + "/notes.txt": ""})
}

func TestACheckpointIsAnEarlierRunsResult(t *testing.T) {
	path := t.TempDir()
	fill(t, path, map[string]string{manifest: "old"})
	_, err := Claim(path, false)
	require.ErrorContains(t, err, "earlier run's checkpoint; pass --resume")
}

func TestOverwritingLosesNeitherRunBeforeTheNewOneHasWeights(t *testing.T) {
	path := t.TempDir()
	fill(t, path, map[string]string{Weights: "old", manifest: "old"})
	overwrite := func(files map[string]string) {
		dir := claim(t, path, true)
		require.NoError(t, dir.Start())
		assert.Equal(t, []string{Metrics}, resultsIn(path))
		fill(t, path, files)
		require.NoError(t, dir.Close())
	}
	checkpointIn := func(folder string) map[string]string { return contents(t, filepath.Join(path, folder, Checkpoint)) }

	overwrite(map[string]string{shard: "cut short"})
	assert.Equal(t, map[string]string{"manifest.json": "old"}, checkpointIn("."))
	assert.Equal(t, map[string]string{Weights: "old", Checkpoint: ""}, contents(t, path))

	overwrite(map[string]string{manifest: "second"})
	assert.Equal(t, map[string]string{"manifest.json": "second"}, checkpointIn("."))
	assert.Equal(t, map[string]string{Weights: "old", Checkpoint: ""}, contents(t, filepath.Join(path, aside)))

	overwrite(map[string]string{manifest: "third"})
	assert.Equal(t, map[string]string{"manifest.json": "second"}, checkpointIn(aside))
	model := map[string]string{Weights: "old", Checkpoint: ""}
	assert.Equal(t, model, contents(t, filepath.Join(path, aside, aside)))

	overwrite(nil)
	assert.Equal(t, map[string]string{"manifest.json": "third"}, checkpointIn("."))
	assert.Equal(t, model, contents(t, filepath.Join(path, aside)))

	dir, err := ClaimToResume(path, false)
	require.NoError(t, err)
	require.NoError(t, dir.WriteJSON(Weights, 3))
	require.NoError(t, dir.Close())
	assert.Equal(t, map[string]string{Weights: "3\n", Metrics: "", Checkpoint: ""}, contents(t, path))
	assert.Equal(t, map[string]string{"manifest.json": "third"}, checkpointIn("."))
}

func TestAKillInASecondOverwriteKeepsTheModel(t *testing.T) {
	for _, rest := range []string{manifest, aside + "/" + manifest} {
		path := t.TempDir()
		fill(t, path, map[string]string{manifest: "new", rest: "new", aside + partial + "/" + aside + "/" + Weights: "old"})
		require.NoError(t, claim(t, path, true).Close())
		assert.Equal(t, map[string]string{Weights: "old"}, contents(t, filepath.Join(path, aside)))
		assert.True(t, HasCheckpoint(path))
	}
}

func lines(steps ...int) string {
	var text strings.Builder
	for _, step := range steps {
		fmt.Fprintf(&text, "{\"step\":%d,\"mine\":1}\n", step)
	}
	return text.String()
}

func TestMetricsContinueFromTheCheckpoint(t *testing.T) {
	for name, c := range map[string]struct {
		found string
		kept  []int
	}{
		"as saved":      {lines(1, 2, 3), []int{1, 2, 3}},
		"further on":    {lines(1, 2, 3, 4, 5), []int{1, 2, 3}},
		"torn":          {lines(1, 2, 3) + `{"step":4,"lo`, []int{1, 2, 3}},
		"power cut":     {lines(1, 2, 3) + strings.Repeat("\x00", 4*maxLineBytes), []int{1, 2, 3}},
		"from Notepad":  {"\ufeff" + strings.TrimSpace(strings.ReplaceAll(lines(1, 2, 3), "\n", "\r\n\r\n")), []int{1, 2, 3}},
		"twice":         {lines(1, 2, 1, 2, 3, 3), []int{1, 2, 3}},
		"a long remark": {lines(1) + strings.Repeat("#", 2*maxLineBytes) + "\n" + lines(2, 3), []int{1, 2, 3}},
		"shorter":       {lines(1), []int{1}},
		"edited":        {lines(1) + "{\"step\":2,\"loss\":\"high\"}\n" + lines(3, 4), []int{1, 3}},
	} {
		dir := resume(t, map[string]string{manifest: "", Metrics: c.found})
		lacking, err := dir.Continue(3)
		require.NoError(t, err, name)
		assert.Equal(t, 3-len(c.kept), lacking, name)
		require.NoError(t, dir.Log(Step{Step: 4}))
		require.NoError(t, dir.Sync())
		files := contents(t, dir.path)
		assert.True(t, strings.HasPrefix(files[Metrics], lines(c.kept...)+`{"step":4,"epoch"`), name)
		assert.Equal(t, lacking > 0, files[DamagedMetrics] == c.found, name)
	}
}

func TestContinuedRunDoesNotLookFinished(t *testing.T) {
	dir := resume(t, map[string]string{manifest: "", Summary: "old", Report: "old", Weights: "of the epoch"})
	lacking, err := dir.Continue(3)
	require.NoError(t, err)
	assert.Equal(t, 3, lacking)
	require.NoError(t, dir.Close())
	assert.Equal(t, map[string]string{Checkpoint: "", Metrics: "", Weights: "of the epoch"}, contents(t, dir.path))
}

func TestAmendChangesTheLastLineAlone(t *testing.T) {
	dir := resume(t, map[string]string{manifest: "", Metrics: lines(1, 2)})
	require.NoError(t, dir.Amend(2, 0.5))
	require.NoError(t, dir.Log(Step{Step: 3}))
	steps, err := dir.Steps()
	require.NoError(t, err)
	assert.Equal(t, []Step{{Step: 1}, {Step: 2, EvalLoss: new(Float(0.5))}, {Step: 3}}, steps)
}
