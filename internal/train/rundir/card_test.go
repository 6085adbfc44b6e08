package rundir

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// overwrite has a run start in a folder, do something, and end. It returns the folder's README.md.
func overwrite(t *testing.T, path string, do func(*Dir)) string {
	t.Helper()
	d, err := Claim(path, true)
	require.NoError(t, err)
	require.NoError(t, d.Start())
	do(d)
	require.NoError(t, d.Close())
	text, _ := os.ReadFile(filepath.Join(path, Readme))
	return string(text)
}

func TestACardIsAResultUntilTheUserEditsIt(t *testing.T) {
	path := t.TempDir()
	finish := func(bases ...string) func(*Dir) {
		return func(d *Dir) {
			require.NoError(t, d.Copy(Weights, strings.NewReader("weights")))
			for _, base := range bases {
				require.NoError(t, d.WriteCard(Card{Base: base}))
			}
		}
	}
	write := func(text string) { require.NoError(t, os.WriteFile(filepath.Join(path, Readme), []byte(text), 0o600)) }

	first := overwrite(t, path, finish("a/first"))
	assert.Contains(t, first, "a/first")
	assert.Equal(t, first, overwrite(t, path, func(*Dir) {}), "a run that fails brings it back")
	assert.Empty(t, overwrite(t, path, finish()), "it goes with its weights")
	second := overwrite(t, path, finish("a/first", "a/second"))
	assert.Contains(t, second, "a/second")
	assert.Equal(t, "meanwhile", overwrite(t, path, func(*Dir) { write("meanwhile") }))

	for _, own := range []string{"", "mine", second + "More.\n", strings.Replace(second, "# A", "# My", 1)} {
		write(own)
		assert.Equal(t, own, overwrite(t, path, finish("a/third")))
	}
}

func TestACardShowsNamesAsTextAndNoFolder(t *testing.T) {
	text := string(Card{Base: filepath.Join(t.TempDir(), "private", "base"), Facts: [][2]string{{"Data", "`\n# <b>"}}}.Text())
	assert.NotContains(t, text, "private")
	assert.NotContains(t, text, "base_model")
	assert.Contains(t, text, "\n- Data: `\\x60\\n# <b>`\n")
}
