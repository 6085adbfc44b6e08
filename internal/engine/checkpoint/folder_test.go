package checkpoint_test

import (
	"bytes"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/testkit/checkpointtest"
)

func namesIn(t *testing.T, f checkpoint.Folder) []string {
	names, err := f.FS.List(f.Path)
	require.NoError(t, err)
	return names
}

func TestOnlyOurOwnFilesAreRemoved(t *testing.T) {
	f := checkpoint.Folder{Path: t.TempDir(), FS: checkpoint.SystemFS}
	theirs := []string{"data.arrow", "save-000001-rank-00000.arrow.bak", "save-1-rank-0.arrow", "x-save-000007-rank-00000.arrow"}
	for _, name := range append([]string{fileName(1, 0), fileName(7, 3), "save-000001-manifest.partial"}, theirs...) {
		require.NoError(t, os.WriteFile(filepath.Join(f.Path, name), []byte("left"), 0o600))
	}
	_, err := f.Open()
	require.ErrorIs(t, err, fs.ErrNotExist)

	require.NoError(t, smallJob(1, 3).save(f))
	require.NoError(t, smallJob(2, 1).save(f))
	require.NoError(t, f.Tidy())
	assert.ElementsMatch(t, append(theirs, "manifest.json", fileName(2, 0)), namesIn(t, f))
}

func TestAnotherManifestIsNeverReplaced(t *testing.T) {
	for text, want := range map[string]string{
		`{"name": "an extension", "manifest_version": 3}`:                 `is not a zeroshard checkpoint's manifest: its format is ""`,
		`{"format": "other", "version": "1.2"}`:                           "is not a zeroshard checkpoint's manifest",
		`{"format": "zeroshard-checkpoint", "version": 3, "checksum":""}`: "has format version 3, and this zeroshard reads up to version 2",
		``: "is damaged, or is not a zeroshard checkpoint's manifest",
	} {
		disk := saved(t, smallJob(1, 1))
		disk.WriteFile(manifestPath, []byte(text))
		_, err := on(disk).Open()
		requireRefusal(t, err, manifestPath, want)
		requireRefusal(t, smallJob(2, 1).save(on(disk)), manifestPath, want)
		assert.Equal(t, text, string(disk.ReadFile(manifestPath)))
		assert.Equal(t, []string{"manifest.json", fileName(1, 0)}, namesIn(t, on(disk)))
	}
}

func TestADamagedCheckpointStaysUntilAWholeOneReplacesIt(t *testing.T) {
	disk := saved(t, smallJob(1, 1))
	disk.WriteFile(manifestPath, bytes.Replace(disk.ReadFile(manifestPath), []byte(`"save": 1`), []byte(`"save": 5`), 1))
	_, err := on(disk).Begin()
	require.NoError(t, err)
	require.ErrorContains(t, on(disk).Tidy(), "is damaged")
	assert.NotNil(t, disk.ReadFile(filePath(1, 0)))
	requireSavesAgain(t, disk)
}

func TestRanksMustShareTheFolder(t *testing.T) {
	old, later := smallJob(1, 1), smallJob(2, 2)
	disks := []*checkpointtest.FS{saved(t, old), checkpointtest.New()}
	later.Save = 2
	for rank, disk := range disks {
		file, err := later.write(on(disk), rank)
		require.NoError(t, err)
		later.Files = append(later.Files, file)
	}
	require.ErrorContains(t, on(disks[0]).Commit(later.Manifest), "rank 1's file is not as it wrote it (all ranks must save to one folder")
	assert.Same(t, old, whichOf(t, on(disks[0]), old))

	_, err := later.write(on(disks[1]), 1)
	require.ErrorContains(t, err, "which all ranks must share")
}

func TestWhatCouldNotBeLoadedIsNotSaved(t *testing.T) {
	for want, spoil := range map[string]func(j *job){
		`the name "caf\xe9" is not UTF-8`:    func(j *job) { j.Params[0].Name = "caf\xe9" },
		`the name "\xff" is not UTF-8`:       func(j *job) { j.Params[0].State = []string{"\xff"} },
		`the name "\xed\xa0\x80" is not`:     func(j *job) { j.Rates = map[string]float64{"\xed\xa0\x80": 1} },
		"at most 4096 bytes":                 func(j *job) { j.Params[0].Name = strings.Repeat("n", 4097) },
		`two parameters are named "e"`:       func(j *job) { j.Params[0].Name = "e" },
		`two of its planes are named "weigh`: func(j *job) { j.Params[0].State = []string{"weights"} },
		"more than 32 dimensions":            func(j *job) { j.Params[0].Shape = slices.Repeat([]int{1}, 33) },
		"unsupported value: NaN":             func(j *job) { j.Rates = map[string]float64{"": math.NaN()} },
		"the files hold 48 bytes of values":  func(j *job) { j.shards[0] = j.shards[0][:2] },
		"5 bfloat16 values were given for 5": func(j *job) { j.Params[1].DType = device.Float16 },
		"is outside the parameters":          func(j *job) { j.Params[1].Shape = []int{4} },
	} {
		old, later := smallJob(1, 1), smallJob(2, 1)
		disk := saved(t, old)
		spoil(later)
		require.ErrorContains(t, later.save(on(disk)), want)
		assert.Same(t, old, whichOf(t, on(disk), old))
		assert.Equal(t, []string{"manifest.json", fileName(1, 0)}, namesIn(t, on(disk)))
	}
}

func TestTheManifestComesBackAsItWasSaved(t *testing.T) {
	j := newJob(7, 2, dense("../<a>&\"\\\x00\r\n\u2028\ufeff\ufffd 重み", 2, ""), dense(strings.Repeat("\x01", 4096), 1<<18, strings.Repeat("s", 4096)))
	j.Skips, j.Params[0].Updates, j.Params[0].Frozen = 3, 4, true
	j.LossScale = &checkpoint.LossScale{Scale: 0x1p100, GoodSteps: 5, Overflows: 6}
	j.Rates = map[string]float64{"": math.Nextafter(0.1, 1), "no decay": math.SmallestNonzeroFloat64}
	c := open(t, on(saved(t, j)))
	assert.Equal(t, j.Manifest, c.Manifest)
	assert.Equal(t, 1, c.Version)
	require.NoError(t, j.load(c))
}

func TestTheCallersState(t *testing.T) {
	large := bytesOf(newJob(1, 1, dense("w", 600_000)).planes[0][0])[1:]
	f, m := on(checkpointtest.New()), checkpoint.Manifest{Save: 1}
	owns := [][]byte{nil, large, nil}
	for rank, own := range owns {
		w, err := f.Create(m.Save, rank, nil)
		require.NoError(t, err)
		file, err := w.Finish(large[rank+1:], own)
		require.NoError(t, err)
		m.Files = append(m.Files, file)
	}
	require.NoError(t, f.Commit(m))
	c := open(t, f)
	require.NoError(t, c.Verify(t.Context(), nil))
	shared, err := c.Shared()
	require.NoError(t, err)
	assert.True(t, bytes.Equal(large[1:], shared))
	assert.Less(t, c.Files[2].Size, int64(4096), "only the first rank's shared state is stored")
	for rank, want := range append(owns, nil) {
		own, err := c.Own(rank)
		require.NoError(t, err)
		assert.True(t, bytes.Equal(want, own) && (own == nil) == (want == nil))
	}
}

func TestSizeIsACloseUpperBound(t *testing.T) {
	rows := checkpoint.Param{Name: "centres", Shape: []int{20, 3}, Kind: "sparse", DType: device.Float32, State: []string{"momentum_buffer"}}
	for _, j := range []*job{newJob(1, 20, rows), newJob(1, 1, dense("b", 1)), newJob(1, 3, dense("model.layers.0.weight", 1<<19, "exp_avg"))} {
		disk := saved(t, j)
		actual := float64(open(t, on(disk)).Bytes()) + float64(len(disk.ReadFile(manifestPath)))
		bound := float64(checkpoint.Size(j.Params, len(j.shards)))
		assert.LessOrEqual(t, actual, bound)
		assert.LessOrEqual(t, bound, 1.01*actual+float64(len(j.shards)+1)*(10<<10))
	}
}
