// Package modeltest gives tests tiny language models, and the settings under which a trainer must give the same answers.
package modeltest

import (
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/zero"
)

const template = `{% for m in messages %}<|im_start|>{{ m.role[0] }} {{ m.content }}<|im_end|>{% endfor %}` +
	`{% if add_generation_prompt %}<|im_start|>a {% endif %}`

// Folder returns a copy of one of package lm's tiny models, with a tokenizer and a chat template. Root leads to the module's.
func Folder(t *testing.T, root, name string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "internal/model/lm/testdata", name))))
	require.NoError(t, os.CopyFS(dir, os.DirFS(filepath.Join(root, "internal/model/tokenizer/testdata/bytelevel"))))
	require.NoError(t, os.WriteFile(filepath.Join(dir, "chat_template.jinja"), []byte(template), 0o600))
	return dir
}

// EachPlacement runs a test on 1 and 2 ranks, in memory and then with most of the engine on disk.
func EachPlacement(t *testing.T, specs []zero.Spec, config zero.Config, test func(t *testing.T, ranks int, config zero.Config)) {
	t.Helper()
	for ranks := 1; ranks <= 2; ranks++ {
		t.Run(fmt.Sprint(ranks, " in memory"), func(t *testing.T) { test(t, ranks, config) })
		t.Run(fmt.Sprint(ranks, " on disk"), func(t *testing.T) {
			config := config
			config.ChunkBytes = 2 << 10
			footprint, err := zero.Measure(specs, config, ranks)
			require.NoError(t, err)
			const largestLease = 20 << 10
			config.Memory, err = offload.NewPool(offload.Budget{Host: int64(ranks) * (footprint.Least + largestLease), Dir: t.TempDir()})
			require.NoError(t, err)
			defer config.Memory.Close()
			test(t, ranks, config)
			require.Positive(t, config.Memory.Stats().Disk.Out, "nothing was read back from disk")
		})
	}
}
