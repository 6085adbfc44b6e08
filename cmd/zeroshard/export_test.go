package main

import (
	"fmt"
	"io"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/train/inspect"
)

func TestExportGivesWhatFinetuneWroteAndPlanKnowsItsSize(t *testing.T) {
	t.Parallel()
	data := saved(t, "a.txt", prose(1, 20))
	for _, c := range []struct{ model, flags, file string }{
		{generated(t, deepGPT2), "--seq 8 --ranks 3 --precision bfloat16 --freeze wpe", "model.safetensors"},
		{tinyModel(t, "llama"), "--seq 8 --ranks 2 --precision bfloat16 --lora-rank 2", "adapter_model.safetensors"},
	} {
		r, out := tuningOn(c.model, data, c.flags, "2").unfinished(t, t.TempDir(), "--steps 2 --save-every 2"), t.TempDir()
		succeed(t, with("export", r.dir, "--out", out))
		assert.True(t, r.weights == readFile(t, out, c.file), c.flags)
		assert.Regexp(t, "trainer +finetune, after step 2\n", succeed(t, with("inspect", filepath.Join(r.dir, "checkpoint"))))

		checkpoint, err := inspect.Open(r.dir)
		require.NoError(t, err)
		checkpoint.Close()
		assert.LessOrEqual(t, checkpoint.Bytes(), planOf(t, c.model, c.flags).Checkpoint, c.flags)
	}
}

func TestARunWithNoCheckpointExportsWhatOneWould(t *testing.T) {
	t.Parallel()
	for file, c := range map[string]course{
		"adapter_model.safetensors": tuningOn(tinyModel(t, "llama"), saved(t, "a.txt", prose(1, 20)), "--seq 8 --lora-rank 2 --steps 2", "2"),
		"model.safetensors":         attacking(tiny.write(t), "--model resnet18 --size 32 --ranks 1 --method none --optimizer sgd --momentum 0 --steps 1"),
	} {
		dir, want, got := c.unfinished(t, t.TempDir(), "--resume").dir, t.TempDir(), t.TempDir()
		counts := strings.ReplaceAll(succeed(t, with("export --precision bfloat16", dir, "--out", want)), want, got)
		require.NoError(t, os.RemoveAll(filepath.Join(dir, "checkpoint")))
		assert.Regexp(t, "^The weights are those of .*checkpoint, saved after .*\n"+regexp.QuoteMeta(succeed(t, with("export --precision bfloat16", dir, "--out", got)))+"$", counts)
		assert.True(t, maps.Equal(rawTensors(t, filepath.Join(want, file)), rawTensors(t, filepath.Join(got, file))), file)
		assertRefused(t, dir, "the only copy", with("export --precision bfloat16 --overwrite", dir, "--out", dir))
	}
}

// rawTensors returns each one's type, shape and bytes.
func rawTensors(t *testing.T, path string) map[string]string {
	t.Helper()
	file, err := safetensors.OpenFile(path)
	require.NoError(t, err)
	defer file.Close()
	tensors := map[string]string{}
	for _, name := range file.Names() {
		dtype, reader := file.Raw(name)
		data, err := io.ReadAll(reader)
		require.NoError(t, err)
		tensors[name] = fmt.Sprint(dtype, file.Shape(name), string(data))
	}
	return tensors
}
