package imageset

import (
	"bytes"
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/idx"
)

func file(data []byte, shape ...int) *fstest.MapFile {
	var buf bytes.Buffer
	_ = idx.Write(&buf, idx.Array{Shape: shape, Data: data})
	return &fstest.MapFile{Data: buf.Bytes()}
}

var (
	twoImages = Set{Shape{1, 1, 3}, []byte{0, 51, 255, 102, 153, 204}, []byte{4, 1}}
	images    = file(twoImages.Pixels, 2, 1, 3)
	labels    = file(twoImages.Labels, 2)
	junk      = &fstest.MapFile{Data: []byte("junk")}
)

func TestFindsFilesAsPeopleHaveThem(t *testing.T) {
	for name, files := range map[string]fstest.MapFS{
		"published":      {"t10k-images-idx3-ubyte.gz": images, "t10k-labels-idx1-ubyte.gz": labels},
		"dotted":         {"t10k-images.idx3-ubyte": images, "t10k-labels.idx1-ubyte": labels},
		"upper case":     {"T10K-IMAGES-IDX3-UBYTE": images, "T10K-LABELS-IDX1-UBYTE": labels},
		"EMNIST":         {"emnist-mnist-test-images-idx3-ubyte": images, "emnist-mnist-test-labels-idx1-ubyte": labels, "emnist-mnist-mapping.txt": junk},
		"both copies":    {"t10k-images-idx3-ubyte": images, "t10k-images-idx3-ubyte.gz": junk, "t10k-labels-idx1-ubyte": labels},
		"beside train":   {"t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels, "train-images-idx3-ubyte": junk},
		"beside folders": {"t10k-images-idx3-ubyte": {Mode: fs.ModeDir}, "t10k-images.idx3-ubyte": images, "t10k-labels.idx1-ubyte": labels},
		"from a Mac":     {"._t10k-images-idx3-ubyte": junk, "t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels},
	} {
		t.Run(name, func(t *testing.T) {
			set, err := Folder{"data", files}.Load(Test)
			require.NoError(t, err)
			assert.Equal(t, twoImages, set)
		})
	}
}

func TestRefusesBadFolders(t *testing.T) {
	const imageFile, labelFile = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"
	for want, files := range map[string]fstest.MapFS{
		"no train images; name the folder that holds train-images-idx3-ubyte": {},
		"no train labels; name the folder that holds train-labels-idx1-ubyte": {imageFile: images},

		"not swapped":                          {imageFile: labels, labelFile: images},
		"2 images but " + labelFile + " has 3": {imageFile: images, labelFile: file([]byte{1, 2, 3}, 3)},
		"holds no images":                      {imageFile: file(nil, 0, 28, 28), labelFile: file(nil, 0)},
		labelFile + ": it is not an IDX file":  {imageFile: images, labelFile: junk},
		"more than one data set":               {"emnist-digits-" + imageFile: images, "emnist-letters-" + labelFile: labels},
	} {
		_, err := Folder{"data", files}.Load(Train)
		assert.ErrorContains(t, err, want)
	}
}

func TestBatchScalesPixels(t *testing.T) {
	var batch Batch
	batch.Load(twoImages, []int{1, 0})
	assert.Equal(t, []float32{0.4, 0.6, 0.8, 0, 0.2, 1}, batch.Images)
	assert.Equal(t, []int32{1, 4}, batch.Labels)

	batch.Load(twoImages, []int{0})
	assert.Equal(t, []float32{0, 0.2, 1}, batch.Images)
	assert.Equal(t, []int32{4}, batch.Labels)
}
