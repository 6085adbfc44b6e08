package main

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/testkit/modeltest"
)

const chats, memory = "../chats/train.jsonl", 16 << 20

func chatModel(t *testing.T) string {
	t.Helper()
	dir := modeltest.Folder(t, "../..", "llama")
	config := filepath.Join(dir, "config.json")
	longer := bytes.Replace(read(t, config), []byte(`"max_position_embeddings": 64`), []byte(`"max_position_embeddings": 512`), 1)
	require.NoError(t, os.WriteFile(config, longer, 0o600))
	return dir
}

func read(t *testing.T, path ...string) []byte {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	require.NoError(t, err)
	return content
}

func TestLossesAreTheCommands(t *testing.T) {
	model, out := chatModel(t), t.TempDir()
	flags := "--lora-rank 16 --in-order --batch 8 --epochs 4 --lr 1.5e-3 --warmup 0 --weight-decay 0.01"
	args := append(strings.Fields("run ../../cmd/zeroshard finetune "+flags), "--model", model, "--data", chats, "--out", out)
	said, err := exec.CommandContext(t.Context(), "go", args...).CombinedOutput()
	require.NoError(t, err, "%s", said)

	var progress bytes.Buffer
	require.NoError(t, run(t.Context(), model, chats, t.TempDir(), memory, &progress))
	steps := 0
	for line := range bytes.Lines(read(t, out, "metrics.jsonl")) {
		var want, got struct{ Loss float64 }
		require.NoError(t, json.Unmarshal(line, &want))
		_, err := fmt.Fscanf(&progress, "step %d: loss %f\n", &steps, &got.Loss)
		require.NoError(t, err)
		assert.InEpsilon(t, want.Loss, got.Loss, 1e-5, "step %d", steps)
	}
	assert.Equal(t, 32, steps)
	assert.Empty(t, progress.String())
}

type stopAt struct {
	line   string
	cancel func()
}

func (s stopAt) Write(p []byte) (int, error) {
	if bytes.HasPrefix(p, []byte(s.line)) {
		s.cancel()
	}
	return len(p), nil
}

func TestItResumesWithTheSameBits(t *testing.T) {
	model, unbroken, broken := chatModel(t), t.TempDir(), t.TempDir()
	var all, rest bytes.Buffer
	require.NoError(t, run(t.Context(), model, chats, unbroken, memory, &all))
	ctx, cancel := context.WithCancel(t.Context())
	require.ErrorIs(t, run(ctx, model, chats, broken, memory, stopAt{"step 12:", cancel}), context.Canceled)
	require.NoError(t, run(t.Context(), model, chats, broken, 2*memory, &rest))
	assert.True(t, strings.HasPrefix(rest.String(), "step 11:") && strings.HasSuffix(all.String(), rest.String()), rest.String())
	assert.Equal(t, read(t, unbroken, "adapter_model.safetensors"), read(t, broken, "adapter_model.safetensors"))
}
