package imageset_test

import (
	"io/fs"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

const idxImages, idxLabels = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"

var (
	images = imagesettest.IDX([]byte{0, 51, 255, 102, 153, 204}, 2, 1, 3)
	labels = imagesettest.IDX([]byte{4, 1}, 2)
)

func TestFindsIDXFilesAsPeopleHaveThem(t *testing.T) {
	for name, files := range map[string]fstest.MapFS{
		"published":      {"t10k-images-idx3-ubyte.gz": images, "t10k-labels-idx1-ubyte.gz": labels},
		"dotted":         {"t10k-images.idx3-ubyte": images, "t10k-labels.idx1-ubyte": labels},
		"upper case":     {"T10K-IMAGES-IDX3-UBYTE": images, "T10K-LABELS-IDX1-UBYTE": labels},
		"EMNIST":         {"emnist-mnist-test-images-idx3-ubyte": images, "emnist-mnist-test-labels-idx1-ubyte": labels, "emnist-mnist-mapping.txt": junk},
		"both copies":    {"t10k-images-idx3-ubyte": images, "t10k-images-idx3-ubyte.gz": junk, "t10k-labels-idx1-ubyte": labels},
		"beside train":   {"t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels, "train-images-idx3-ubyte": junk},
		"beside folders": {"t10k-images-idx3-ubyte": {Mode: fs.ModeDir}, "t10k-images.idx3-ubyte": images, "t10k-labels.idx1-ubyte": labels},
		"from a Mac":     {"._t10k-images-idx3-ubyte": junk, "t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels},
		"torchvision":    {"MNIST/raw/t10k-images-idx3-ubyte": images, "MNIST/raw/t10k-labels-idx1-ubyte": labels},
		"unpacked twice": {"t10k-images-idx3-ubyte/t10k-images-idx3-ubyte": junk, "t10k-images.idx3-ubyte": images, "t10k-labels.idx1-ubyte": labels},
		"beside runs":    {"t10k-images-idx3-ubyte": images, "t10k-labels-idx1-ubyte": labels, "runs/1/report.png": junk, "runs/2/report.png": junk},
	} {
		t.Run(name, func(t *testing.T) {
			set, _ := open(t, mapped(files), imageset.Test, imageset.Options{})
			assert.Equal(t, imageset.Batch{
				Shape: imageset.Shape{Channels: 1, Height: 1, Width: 3}, Indices: []int{0, 1},
				Images: []float32{0, 0.2, 1, 0.4, 0.6, 0.8}, Labels: []int32{4, 1},
			}, imagesettest.All(t, set))
			assert.Equal(t, 5, set.Classes())
			assert.Nil(t, set.Names())
		})
	}
}

func TestRefusesBadIDXFiles(t *testing.T) {
	for want, files := range map[string]fstest.MapFS{
		"no train images; name the folder that holds train-images-idx3-ubyte": {idxLabels: labels},
		"no train labels; name the folder that holds train-labels-idx1-ubyte": {idxImages: images},

		"not swapped":                           {idxImages: labels, idxLabels: images},
		"2 images but " + idxLabels + " has 3":  {idxImages: images, idxLabels: imagesettest.IDX([]byte{1, 2, 3}, 3)},
		"holds no images":                       {idxImages: imagesettest.IDX(nil, 0, 28, 28), idxLabels: imagesettest.IDX(nil, 0)},
		idxLabels + ": it is not an IDX file":   {idxImages: images, idxLabels: junk},
		idxImages + ": it is truncated":         {idxImages: imagesettest.IDX([]byte{1, 2, 3, 4}, 2, 1, 3), idxLabels: labels},
		idxLabels + ": it has trailing data":    {idxImages: images, idxLabels: imagesettest.IDX([]byte{1, 2, 3}, 2)},
		"limit of 4096 pixels a side":           {idxImages: imagesettest.IDX(nil, 2, 1<<16, 1<<16), idxLabels: labels},
		"more than one data set":                {"emnist-digits-" + idxImages: images, "emnist-letters-" + idxLabels: labels},
		idxLabels + ": image 2: the label is 5": {idxImages: images, idxLabels: imagesettest.IDX([]byte{4, 5}, 2)},
	} {
		assert.ErrorContains(t, refusal(t, mapped(files), imageset.Train, imageset.Options{Classes: 5}), want)
	}
}

func TestHalfASplitIsNotAMissingOne(t *testing.T) {
	files := fstest.MapFS{idxImages: images, idxLabels: labels}
	require.ErrorIs(t, refusal(t, mapped(files), imageset.Test, imageset.Options{}), imageset.ErrNoSplit)
	files["t10k-images-idx3-ubyte"] = images
	assert.NotErrorIs(t, refusal(t, mapped(files), imageset.Test, imageset.Options{}), imageset.ErrNoSplit)
}
