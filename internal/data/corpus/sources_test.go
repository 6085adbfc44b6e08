package corpus

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestSplitsAreToldApart(t *testing.T) {
	for names, mixed := range map[[2]string]bool{
		{"train.jsonl", "val.jsonl"}:                          true,
		{"Train.jsonl", "Test.jsonl"}:                         true,
		{"data_train_1", "data_test_1"}:                       true,
		{"train/a.txt", "validation/b.txt"}:                   true,
		{"train_sft-0-of-2-af.txt", "test_sft-0-of-1-3c.txt"}: true,
		{"my-test.txt", "night-train.txt"}:                    false,
		{"train-times.txt", "test-results.txt"}:               false,
		{"train-0.txt", "train-1.txt"}:                        false,
		{"trains.txt", "tests.txt"}:                           false,
	} {
		_, err := list(folder(t, names[0], "a", names[1], "b"))
		if mixed {
			assert.ErrorContains(t, err, "more than one split", names)
		} else {
			assert.NoError(t, err, names)
		}
	}
}

func TestResultsAndModelsAreNotData(t *testing.T) {
	dir := folder(t, "a.txt", "", "runs/1/config.json", "", "runs/1/metrics.jsonl", "", "b/adapter_config.json", "", "b/a.safetensors", "")
	sources, err := list(dir)
	require.NoError(t, err)
	assert.Equal(t, []source{{path: filepath.Join(dir, "a.txt"), extension: ".txt"}}, sources)
}

func TestLinksToFoldersAreFollowed(t *testing.T) {
	dir, other := t.TempDir(), folder(t, "a.txt", "")
	if err := os.Symlink(other, filepath.Join(dir, "link")); err != nil {
		t.Skip("links cannot be made here: ", err)
	}
	sources, err := list(dir)
	require.NoError(t, err)
	assert.Equal(t, []source{{path: filepath.Join(dir, "link", "a.txt"), extension: ".txt"}}, sources)

	require.NoError(t, os.Symlink(dir, filepath.Join(other, "back")))
	_, err = list(dir)
	assert.ErrorContains(t, err, "leads back")
}
