// Package imagesettest makes and reads small image sets for tests.
package imagesettest

import (
	"bytes"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/idx"
	"github.com/zeroshard/zeroshard/internal/format/picture"
)

// IDX returns an IDX file.
func IDX(data []byte, shape ...int) *fstest.MapFile {
	var buf bytes.Buffer
	_ = idx.Write(&buf, idx.Array{Shape: shape, Data: data}) // a buffer takes anything
	return &fstest.MapFile{Data: buf.Bytes()}
}

// Grey returns a set of grey images, which lasts as long as the test.
func Grey(t testing.TB, height, width int, pixels, labels []byte) *imageset.Set {
	t.Helper()
	files := fstest.MapFS{"train-images-idx3-ubyte": IDX(pixels, len(labels), height, width), "train-labels-idx1-ubyte": IDX(labels, len(labels))}
	set, err := imageset.Folder{Name: "data", FS: files}.Open(t.Context(), imageset.Train, imageset.Options{Scratch: t.TempDir()})
	require.NoError(t, err)
	t.Cleanup(func() { require.NoError(t, set.Close()) })
	return set
}

// All loads a whole set of images of one size, as they are.
func All(t testing.TB, set *imageset.Set) (batch imageset.Batch) {
	t.Helper()
	shape, uniform := set.Shape()
	require.True(t, uniform)
	indices := make([]int, set.Len())
	for i := range indices {
		indices[i] = i
	}
	view := picture.View{Channels: shape.Channels, Height: shape.Height, Width: shape.Width}
	require.NoError(t, batch.Load(set, indices, view, imageset.Augment{}))
	return batch
}

// Bytes turns values in [0, 1] back into pixels.
func Bytes(values []float32) []byte {
	pixels := make([]byte, len(values))
	for i, value := range values {
		pixels[i] = byte(255*value + 0.5)
	}
	return pixels
}
