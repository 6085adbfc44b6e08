package imageset_test

import (
	"bytes"
	"image"
	"image/png"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

var junk = &fstest.MapFile{Data: []byte("junk")}

func mapped(files fstest.MapFS) imageset.Folder { return imageset.Folder{Name: "data", FS: files} }

func written(t *testing.T, files fstest.MapFS) (dir string) {
	t.Helper()
	dir = t.TempDir()
	require.NoError(t, os.CopyFS(dir, files))
	return dir
}

// flat returns a PNG file of one shade of grey.
func flat(shade byte, width, height int) *fstest.MapFile {
	var buf bytes.Buffer
	_ = png.Encode(&buf, &image.Gray{Pix: bytes.Repeat([]byte{shade}, width*height), Stride: width, Rect: image.Rect(0, 0, width, height)})
	return &fstest.MapFile{Data: buf.Bytes()}
}

// dots returns pictures of one pixel, whose shade is their place in a list of names.
func dots(names string) fstest.MapFS {
	files := fstest.MapFS{}
	for i, name := range strings.Fields(names) {
		files[name] = flat(byte(i), 1, 1)
	}
	return files
}

func open(t *testing.T, f imageset.Folder, split imageset.Split, options imageset.Options) (_ *imageset.Set, notes []string) {
	t.Helper()
	options.Note = func(note string) { notes = append(notes, note) }
	set, err := f.Open(t.Context(), split, options)
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, set.Close()) })
	return set, notes
}

// refusal returns the error of an Open that must fail in one line, with forward slashes in its text.
func refusal(t *testing.T, f imageset.Folder, split imageset.Split, options imageset.Options) error {
	t.Helper()
	set, err := f.Open(t.Context(), split, options)
	require.Error(t, err)
	require.Nil(t, set)
	require.NotContains(t, err.Error(), "\n")
	return slashed{err}
}

type slashed struct{ error }

func (s slashed) Error() string { return filepath.ToSlash(s.error.Error()) }
func (s slashed) Unwrap() error { return s.error }

// assertNote checks that some note has a text, or for "", that there are none.
func assertNote(t *testing.T, want string, notes []string) {
	t.Helper()
	if want == "" {
		assert.Empty(t, notes)
	}
	assert.Contains(t, strings.Join(notes, "\n"), want)
}
