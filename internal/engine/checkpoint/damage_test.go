package checkpoint_test

import (
	"bytes"
	"encoding/json"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/text/encoding/unicode"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// requireRefusal wants one line with the given words, which cannot be taken to mean that there is no checkpoint.
func requireRefusal(t require.TestingT, err error, words ...string) {
	require.Error(t, err)
	require.NotErrorIs(t, err, fs.ErrNotExist)
	require.NotContains(t, err.Error(), "\n")
	for _, word := range words {
		require.ErrorContains(t, err, word)
	}
}

// requireNoticed checks that both loading and verifying fail.
func requireNoticed(t *testing.T, f checkpoint.Folder, j *job, words ...string) {
	c, err := f.Open()
	require.NoError(t, err)
	defer c.Close()
	requireRefusal(t, j.load(c), words...)
	requireRefusal(t, c.Verify(t.Context(), nil), words...)
}

func flipped(data []byte, i int) []byte {
	data = slices.Clone(data)
	data[i] ^= 1 << (i % 8)
	return data
}

func TestEveryFlippedByteOfAFileIsReported(t *testing.T) {
	j := newJob(1, 1, dense("w", 3))
	disk, path := saved(t, j), filePath(1, 0)
	c, sound := open(t, on(disk)), disk.ReadFile(path)
	for i := range sound {
		disk.WriteFile(path, flipped(sound, i))
		requireRefusal(t, j.load(c), path, "is damaged")
		requireRefusal(t, c.Verify(t.Context(), nil), path, "is damaged")
		c.Close() // so that it opens the next copy
	}
}

func TestNoFlippedByteOfTheManifestChangesItUnnoticed(t *testing.T) {
	j := smallJob(1, 1)
	disk := saved(t, j)
	sound, harmless := disk.ReadFile(manifestPath), 0
	for i := range sound {
		disk.WriteFile(manifestPath, flipped(sound, i))
		if c, err := on(disk).Open(); err == nil { // white space of another kind, or a key outside the body in another case
			require.Equal(t, j.Manifest, c.Manifest)
			harmless++
		} else {
			requireRefusal(t, err, manifestPath)
		}
	}
	assert.Less(t, harmless, len(sound)/10)
}

func TestAWrongFileIsReported(t *testing.T) {
	// Two ranks that hold nothing, and two saves of the same values: only their names tell the files apart.
	j := smallJob(1, 1)
	j.shards = append(j.shards, nil, nil)
	disk := saved(t, j)
	earlier := disk.ReadFile(filePath(1, 1))
	require.NoError(t, j.save(on(disk)))
	path := filePath(2, 1)
	sound := disk.ReadFile(path)
	for _, wrong := range [][]byte{earlier, disk.ReadFile(filePath(2, 2)), {}, sound[:len(sound)-1], append(sound, 0), make([]byte, len(sound))} {
		disk.WriteFile(path, wrong)
		requireNoticed(t, on(disk), j, path, "is damaged")
	}
	require.NoError(t, disk.Remove(path))
	requireNoticed(t, on(disk), j, path, "is missing")
}

func TestAManifestAsEditorsSaveIt(t *testing.T) {
	j := newJob(1, 1, dense("a <b> é", 3))
	disk := saved(t, j)
	sound := disk.ReadFile(manifestPath)
	var compact, indented bytes.Buffer
	require.NoError(t, json.Compact(&compact, sound))
	require.NoError(t, json.Indent(&indented, sound, " ", "    "))
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().Bytes(sound)
	require.NoError(t, err)
	for _, text := range [][]byte{compact.Bytes(), indented.Bytes(), wide, append([]byte("\ufeff"), bytes.ReplaceAll(sound, []byte("\n"), []byte("\r\n"))...)} {
		disk.WriteFile(manifestPath, text)
		assert.Equal(t, j.Manifest, open(t, on(disk)).Manifest)
	}
}

func TestWhatIsNoManifestIsNotRead(t *testing.T) {
	f := checkpoint.Folder{Path: t.TempDir()}
	path := filepath.Join(f.Path, "manifest.json")
	require.NoError(t, os.Mkdir(path, 0o700))
	_, err := f.Open()
	requireRefusal(t, err, path, "not a regular file")

	require.NoError(t, os.Remove(path))
	require.NoError(t, os.WriteFile(path, nil, 0o600))
	require.NoError(t, os.Truncate(path, 64<<20+1))
	_, err = f.Open()
	requireRefusal(t, err, path, "larger than a checkpoint's manifest may be")
}
