package inspect

import (
	"context"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

// contents returns a folder's files by name.
func contents(t *testing.T, dir string) map[string]string {
	t.Helper()
	entries, err := os.ReadDir(dir)
	require.NoError(t, err)
	files := map[string]string{}
	for _, entry := range entries {
		content, err := os.ReadFile(filepath.Join(dir, entry.Name()))
		require.NoError(t, err)
		files[entry.Name()] = string(content)
	}
	return files
}

// meddling calls a function whenever an export looks to see if it should stop.
type meddling struct {
	context.Context
	meddle func()
}

func (m meddling) Err() error {
	m.meddle()
	return m.Context.Err()
}

func TestAFileIsReplacedOnlyWhenAskedAndOnlyByAWholeOne(t *testing.T) {
	c, dir := save(t, "", func(param, _ int) float32 { return float32(param) * 1e5 }, dense("a", 5), dense("b", 5)), t.TempDir()
	e := exportOf(t, c, device.Float32)
	path, theirs := e.Path(dir), map[string]string{"model.safetensors": "theirs"}

	_, err := e.WriteFile(meddling{t.Context(), func() { require.NoError(t, os.WriteFile(path, []byte("theirs"), 0o600)) }}, path, false)
	require.ErrorContains(t, err, "pass --overwrite", "a file that appears meanwhile")
	_, err = e.WriteFile(t.Context(), path, false)
	require.ErrorContains(t, err, "pass --overwrite")
	_, err = exportOf(t, c, device.Float16).WriteFile(t.Context(), path, true)
	require.EqualError(t, err, `tensor "b" holds 100000, which is too large for float16`)
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	_, err = e.WriteFile(cancelled, path, true)
	require.ErrorIs(t, err, context.Canceled)
	assert.Equal(t, theirs, contents(t, dir))

	size, err := e.WriteFile(t.Context(), path, true)
	require.NoError(t, err)
	assert.Len(t, contents(t, dir), 1)
	assert.Len(t, contents(t, dir)["model.safetensors"], int(size))
}

func TestPlacesThatAreRefused(t *testing.T) {
	c := save(t, "", counting, dense("a", 5))
	before := contents(t, c.Dir)
	for path, want := range map[string]string{
		filepath.Join(c.Dir, "manifest.json"): "may be part of the checkpoint",
		filepath.Join(c.Dir, "absent", "x"):   "in a folder that is writable",
		t.TempDir():                           "not a plain file",
	} {
		_, err := exportOf(t, c, device.Float32).WriteFile(t.Context(), path, true)
		require.ErrorContains(t, err, want)
		require.ErrorContains(t, err, path)
	}
	assert.Equal(t, before, contents(t, c.Dir))
}
