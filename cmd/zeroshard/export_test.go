package main

import (
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/stored"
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

		checkpoint, err := stored.Open(r.dir)
		require.NoError(t, err)
		checkpoint.Close()
		assert.LessOrEqual(t, checkpoint.Bytes(), planOf(t, c.model, c.flags).Checkpoint, c.flags)
	}
}
