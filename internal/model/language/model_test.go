package language

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/model/hub"
)

func TestBaseKeepsARevisionApartFromTheName(t *testing.T) {
	folder := filepath.Join(t.TempDir(), "me@home")
	for base, want := range map[string][2]string{"org/model@v1": {"org/model", "v1"}, "gpt2": {"gpt2", ""}, folder: {folder, ""}} {
		name, revision := (&Model{base: base}).Base()
		assert.Equal(t, want, [2]string{name, revision})
	}
}

func TestAdapterOpensByItsFolderOrItsConfig(t *testing.T) {
	base, err := filepath.Abs("../lm/testdata/llama")
	require.NoError(t, err)
	dir := t.TempDir()
	config := filepath.Join(dir, "adapter_config.json")
	text := `{"peft_type": "LORA", "r": 3, "target_modules": ["q_proj"], "base_model_name_or_path": "` + filepath.ToSlash(base) + `"}`
	require.NoError(t, os.WriteFile(config, []byte(text), 0o600))
	for _, name := range []string{dir, config} {
		model, err := Open(t.Context(), Request{Name: name, Want: hub.ConfigOnly})
		require.NoError(t, err)
		assert.Equal(t, 3, model.LoRA.Rank)
		assert.Equal(t, []string{base, dir}, model.Folders())
	}
}

func TestPickledWeightsHaveARemedy(t *testing.T) {
	m := &Model{dir: t.TempDir()}
	require.NoError(t, os.WriteFile(filepath.Join(m.dir, "pytorch_model.bin"), nil, 0o600))
	assert.ErrorContains(t, m.Load(nil), "save_pretrained")
}
