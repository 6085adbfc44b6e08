package imageset_test

import (
	"bytes"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

// planes returns an image whose values differ by channel, row and column.
func planes(seed byte) []byte {
	pixels := make([]byte, 3*32*32)
	for i := range pixels {
		pixels[i] = seed + byte(i%251)
	}
	return pixels
}

// records returns a CIFAR file. Each record has the coarse label if there is one, its own, and the image of its own.
func records(coarse []byte, labels ...byte) *fstest.MapFile {
	var file fstest.MapFile
	for _, label := range labels {
		file.Data = slices.Concat(file.Data, coarse, []byte{label}, planes(label))
	}
	return &file
}

func classNames(n int) (names []string) {
	for i := range n {
		names = append(names, fmt.Sprint("class ", i))
	}
	return names
}

func TestReadsCIFAR(t *testing.T) {
	const ten, hundred = "cifar-10-batches-bin/", "cifar-100-binary/"
	check := func(f imageset.Folder, split imageset.Split, names []string, labels ...byte) []string {
		t.Helper()
		set, notes := open(t, f, split, imageset.Options{})
		batch := imagesettest.All(t, set)
		require.Equal(t, len(labels), set.Len())
		for i, label := range labels {
			assert.Equal(t, int32(label), batch.Labels[i])
			assert.Equal(t, planes(label), imagesettest.Bytes(batch.Images[i*3072:][:3072]))
		}
		assert.Equal(t, names, set.Names())
		return notes
	}
	files := fstest.MapFS{
		ten + "data_batch_1.bin": records(nil, 9, 0), ten + "data_batch_2.bin": records(nil, 3), ten + "test_batch.bin": records(nil, 5),
		ten + "readme.html": junk, "cifar-10-binary.tar.gz": junk, "cifar-10-batches-py/data_batch_1": junk,
	}
	assertNote(t, "only 2 of the 5 training files of CIFAR-10", check(mapped(files), imageset.Train, nil, 9, 0, 3))
	for _, text := range []string{strings.Join(classNames(10), "\n") + "\n\n", "\ufeff" + strings.Join(classNames(10), " \r\n")} {
		files[ten+"batches.meta.txt"] = &fstest.MapFile{Data: []byte(text)}
		check(mapped(files), imageset.Test, classNames(10), 5)
	}
	alone := imageset.Dir(filepath.Join(written(t, files), ten, "test_batch.bin"))
	check(alone, imageset.Train, classNames(10), 5)
	require.ErrorIs(t, refusal(t, alone, imageset.Test, imageset.Options{}), imageset.ErrNoSplit)

	files = fstest.MapFS{
		hundred + "train.bin": records([]byte{19}, 99, 1), hundred + "test.bin": records([]byte{4}, 42),
		hundred + "fine_label_names.txt": {Data: []byte(strings.Join(classNames(100), "\n"))},
	}
	assert.Empty(t, check(mapped(files), imageset.Train, classNames(100), 99, 1))
	check(mapped(files), imageset.Test, classNames(100), 42)
}

func TestRefusesBadCIFAR(t *testing.T) {
	const first = "data_batch_1.bin"
	good, pickle := records(nil, 1, 2), &fstest.MapFile{Data: []byte("\x80\x02}q\x01")}
	for want, files := range map[string]fstest.MapFS{
		first + ": record 2 has 927 bytes, and one of CIFAR-10 has 3073": {first: {Data: good.Data[:4000]}},
		first + ": record 1 has 0 bytes":                                 {first: {}},
		"train.bin: record 2 has 3072 bytes, and one of CIFAR-100 has":   {"train.bin": good},
		first + ": record 2: the label is 10, and CIFAR-10 has classes":  {first: records(nil, 1, 10)},
		"train.bin: record 1: the label is 50, and the model has":        {"train.bin": records([]byte{0}, 50)},
		"batches.meta.txt: it does not list the 10 classes":              {first: good, "batches.meta.txt": {Data: bytes.Repeat([]byte("a\n"), 9)}},
		"more than one data set":                                         {first: good, "train.bin": good},
		`has no train images, only "test_batch.bin"`:                     {"test_batch.bin": good},
		"-py/data_batch_1: this is CIFAR's pickled version":              {"cifar-10-batches-py/data_batch_1": pickle},
		"-python/meta: this is CIFAR's pickled version":                  {"cifar-100-python/meta": pickle, "cifar-100-python/train": pickle},
		"data/meta: this is CIFAR's pickled version":                     {"meta": pickle, "train": pickle, "test": pickle},
		first + ": this is CIFAR's pickled version":                      {first: pickle},
	} {
		assert.ErrorContains(t, refusal(t, mapped(files), imageset.Train, imageset.Options{Classes: 50}), want)
	}
}
