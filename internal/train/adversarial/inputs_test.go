package adversarial

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/model/vision"
	"github.com/zeroshard/zeroshard/internal/train"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

func TestRunKeepsTheOrderOfTheWeightsThatItStartsFrom(t *testing.T) {
	run, names := t.TempDir(), []string{"1", "10", "2"}
	config := `{"architecture": "small-cnn", "channels": 1, "height": 8, "width": 8, "classes": 3, "label_names": ["1", "10", "2"]}`
	require.NoError(t, os.WriteFile(filepath.Join(run, rundir.Config), []byte(config), 0o600))
	order := func(resume bool, request vision.Request) []string {
		return earlierOrder(t.Context(), Settings{Settings: train.Settings{Out: run, Resume: resume}}, request)
	}
	fresh := vision.Request{Model: vision.SmallCNN}
	assert.Equal(t, names, order(false, vision.Request{Model: run}))
	assert.Equal(t, names, order(false, vision.Request{Model: vision.SmallCNN, Weights: filepath.Join(run, rundir.Weights)}))
	assert.Nil(t, order(true, fresh), "there is nothing to resume")

	saved := rundir.CheckpointIn(run).Path
	require.NoError(t, os.Mkdir(saved, 0o700))
	require.NoError(t, os.WriteFile(filepath.Join(saved, checkpoint.ManifestName), nil, 0o600))
	assert.Equal(t, names, order(true, fresh))
	assert.Nil(t, order(false, fresh), "the run is overwritten")
}
