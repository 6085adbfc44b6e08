package hub

import (
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestEachVariableOverridesThoseBefore(t *testing.T) {
	clearEnvironment(t)
	home := t.TempDir()
	t.Setenv("HOME", home)
	t.Setenv("USERPROFILE", home)
	require.NoError(t, os.WriteFile(filepath.Join(home, "token"), []byte("at home\n"), 0o600))
	require.NoError(t, os.WriteFile(filepath.Join(home, "other"), []byte("elsewhere"), 0o600))
	for _, c := range []struct{ variable, value, cache, token string }{
		{"HF_HOME", "", ".cache/huggingface/hub", ""},
		{"XDG_CACHE_HOME", "~/xdg", "xdg/huggingface/hub", ""},
		{"HF_HOME", "~", "hub", "at home"},
		{"HF_HUB_CACHE", "$HOME/models", "models", "at home"},
		{"HF_TOKEN_PATH", "~/other", "models", "elsewhere"},
		{"HF_TOKEN", " given ", "models", "given"},
		{"HF_HUB_DISABLE_IMPLICIT_TOKEN", "true", "models", ""},
	} {
		t.Setenv(c.variable, c.value)
		s, err := readSettings()
		require.NoError(t, err)
		assert.Equal(t, filepath.Join(home, c.cache), filepath.Clean(s.cache), c.variable)
		assert.Equal(t, c.token, s.token, c.variable)
	}
}

func TestTimeouts(t *testing.T) {
	for text, want := range map[string]time.Duration{"": 10 * time.Second, "0": 10 * time.Second, "300": 5 * time.Minute, "1e30": 1e9 * time.Second} {
		t.Setenv("HF_HUB_ETAG_TIMEOUT", text)
		got, err := envTimeout("HF_HUB_ETAG_TIMEOUT")
		require.NoError(t, err)
		assert.Equal(t, want, got)
	}
}

func TestBadVariablesAreNamed(t *testing.T) {
	for variable, value := range map[string]string{"HF_ENDPOINT": "no-scheme", "HF_HUB_ETAG_TIMEOUT": "NaN", "HF_HUB_DOWNLOAD_TIMEOUT": "soon", "HF_TOKEN_PATH": "."} {
		t.Run(variable, func(t *testing.T) {
			serve(t, model)
			t.Setenv(variable, value)
			_, err := readSettings()
			assert.ErrorContains(t, err, variable)
		})
	}
}

func FuzzParseName(f *testing.F) {
	for _, text := range []string{"gpt2", "Qwen/Qwen2.5-0.5B@refs/pr/1", "a@../b"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if n, ok := parseName(text); ok {
			c := cache{"root", n.repo}
			assert.Equal(t, filepath.FromSlash("root/"+c.folder()+"/refs/"+n.revision), c.path("refs", n.revision))
		}
	})
}
