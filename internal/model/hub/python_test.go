package hub

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// fetchInPython prints the path of each file of a model, and fails if it finds fault with the cache.
const fetchInPython = `
import sys
from huggingface_hub import hf_hub_download, scan_cache_dir
for file in sys.argv[2:]:
    print(hf_hub_download(sys.argv[1], file))
assert not scan_cache_dir().warnings
`

func TestSharesItsCacheWithPython(t *testing.T) {
	python := os.Getenv("ZEROSHARD_PYTHON")
	if python == "" {
		t.Skip("ZEROSHARD_PYTHON does not name a python with huggingface_hub")
	}
	const repo = "distilbert/distilgpt2"
	small := []string{Config, "generation_config.json", "tokenizer.json", "tokenizer_config.json"}
	inPython := func() (dir string) {
		var complaints strings.Builder
		command := exec.CommandContext(t.Context(), python, append([]string{"-c", fetchInPython, repo}, small...)...)
		command.Stderr = &complaints
		paths, err := command.Output()
		require.NoError(t, err, complaints.String())
		path, _, _ := strings.Cut(string(paths), "\n")
		return filepath.Dir(path)
	}
	clearEnvironment(t)

	t.Setenv("HF_HOME", t.TempDir())
	ours, err := Resolve(t.Context(), repo, ConfigOnly, nil)
	require.NoError(t, err)
	settings, err := readSettings()
	require.NoError(t, err)
	s := snapshot{cache{settings.cache, repo}, filepath.Base(ours), newClient(settings, repo, func(string, int64, int64) {})}
	defer s.client.close()
	_, err = s.fetch(t.Context(), small...)
	require.NoError(t, err)
	t.Setenv("HF_HUB_OFFLINE", "1")
	assert.Equal(t, ours, inPython())

	t.Setenv("HF_HOME", t.TempDir())
	t.Setenv("HF_HUB_OFFLINE", "0")
	theirs := inPython()
	t.Setenv("HF_HUB_OFFLINE", "1")
	found, err := Resolve(t.Context(), repo, ConfigOnly, nil)
	require.NoError(t, err)
	assert.Equal(t, theirs, found)
	assert.Equal(t, contents(t, theirs), contents(t, ours))
	assert.Equal(t, contents(t, filepath.Join(theirs, "..", "..", "blobs")), contents(t, s.cache.path("blobs")))
}
