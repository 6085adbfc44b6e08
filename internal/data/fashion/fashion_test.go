package fashion

import (
	"crypto/sha256"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

// The digests are of the pixels and then the labels, cut from the published files by Python.
func TestSliceIsTheStartOfFashionMNIST(t *testing.T) {
	for split, digest := range map[imageset.Split]string{
		imageset.Train: "71f2c3d35f0ffad274d8b5e013ccd03ca043193a80f405068f3ff0bea531521f",
		imageset.Test:  "99324003f90225ff171e1aec72f674b69ec6865868cc89648a79ce554830d86d",
	} {
		scratch := filepath.Join(t.TempDir(), "scratch")
		set, err := Slice().Open(t.Context(), split, imageset.Options{Scratch: scratch})
		require.NoError(t, err)
		defer set.Close()
		assert.NoDirExists(t, scratch, "it needs no disk")
		batch := imagesettest.All(t, set)
		assert.Equal(t, imageset.Shape{Channels: 1, Height: 28, Width: 28}, batch.Shape)
		data := imagesettest.Bytes(batch.Images)
		for _, label := range batch.Labels {
			data = append(data, byte(label))
		}
		assert.Equal(t, digest, fmt.Sprintf("%x", sha256.Sum256(data)))
	}
}
