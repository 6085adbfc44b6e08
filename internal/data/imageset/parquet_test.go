package imageset_test

import (
	"os"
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

// The files in testdata come from scripts/imageset_fixtures.py.
func fixture(t testing.TB, name string) *fstest.MapFile {
	data, err := os.ReadFile(filepath.Join("testdata", name))
	require.NoError(t, err)
	return &fstest.MapFile{Data: data}
}

func table(name string) imageset.Folder {
	return imageset.Dir(filepath.Join("testdata", name+".parquet"))
}

const tableRows = 7

func TestReadsParquetAsItIsPublished(t *testing.T) {
	var pixels []byte
	for i := range byte(tableRows) {
		pixels = slices.Concat(pixels, slices.Repeat([]byte{i}, 6), slices.Repeat([]byte{2 * i}, 6), slices.Repeat([]byte{3 * i}, 6))
	}
	check := func(name string, names []string, labels ...int32) {
		set, notes := open(t, table(name), imageset.Train, imageset.Options{})
		batch := imagesettest.All(t, set)
		assert.Equal(t, imageset.Shape{Channels: 3, Height: 2, Width: 3}, batch.Shape, name)
		assert.Equal(t, pixels, imagesettest.Bytes(batch.Images), name)
		assert.Equal(t, labels, batch.Labels, name)
		assert.Equal(t, names, set.Names(), name)
		assert.Equal(t, 3, set.Classes(), name)
		assert.Empty(t, notes, name)
	}
	for _, layout := range []string{"hub", "plain", "deltas", "cifar100", "unusual"} {
		check("good-"+layout, []string{"zebra", "ant", "bee"}, 0, 1, 2, 0, 1, 2, 0)
	}
	check("numbers", nil, 0, 1, 2, 0, 1, 2, 0)
	check("words", []string{"ant", "bee", "zebra"}, 2, 0, 1, 2, 0, 1, 2)

	set, _ := open(t, table("words"), imageset.Train, imageset.Options{Names: []string{"zebra", "ant", "bee"}})
	assert.Equal(t, []int32{0, 1, 2, 0, 1, 2, 0}, imagesettest.All(t, set).Labels)
}

// Files marked with ! are junk, which must not be read.
func TestSplitsOfParquetFiles(t *testing.T) {
	for names, want := range map[string]struct {
		train, test int // files
		note        string
	}{
		"train-00000-of-00002.parquet train-00001-of-00002.parquet test-00000-of-00001.parquet !README.md": {2, 1, ""},
		"data/train-00000-of-00001-9a5b.parquet data/validation-00000-of-00001-1f3c.parquet":               {1, 1, ""},
		"plain_text/train/0000.parquet plain_text/train/0001.parquet plain_text/test/0000.parquet":         {2, 1, ""},
		"cifar10_train_0.PARQUET cifar10_train_1.PARQUET !assets/sample.png":                               {2, 0, ""},
		"part-0.parquet part-1.parquet":                                 {2, 0, ""},
		"train.parquet valid.parquet !test.parquet":                     {1, 1, `"valid" is taken as the test split, not "test"`},
		"train/0000.parquet !extra/0000.parquet":                        {1, 0, `name no split for training or testing: "extra/0000.parquet"`},
		"train-00000-of-00294.parquet !.cache/train-00001-of-0.parquet": {1, 0, "is one of 294 files by its name, but the number that are read is 1"},
	} {
		t.Run(names, func(t *testing.T) {
			files := fstest.MapFS{}
			for name := range strings.FieldsSeq(names) {
				name, bad := strings.CutPrefix(name, "!")
				files[name] = map[bool]*fstest.MapFile{false: fixture(t, "good-hub.parquet"), true: junk}[bad]
			}
			set, notes := open(t, mapped(files), imageset.Train, imageset.Options{})
			assert.Equal(t, want.train*tableRows, set.Len())
			if want.test == 0 {
				require.ErrorIs(t, refusal(t, mapped(files), imageset.Test, imageset.Options{}), imageset.ErrNoSplit)
			} else {
				set, more := open(t, mapped(files), imageset.Test, imageset.Options{})
				assert.Equal(t, want.test*tableRows, set.Len())
				notes = append(notes, more...)
			}
			assertNote(t, want.note, notes)
		})
	}
}

func TestAnUnlabelledTestSplitIsNone(t *testing.T) {
	good, withheld := fixture(t, "good-hub.parquet"), fixture(t, "withheld.parquet")
	var notes []string
	options := imageset.Options{Note: func(note string) { notes = append(notes, note) }}
	require.ErrorIs(t, refusal(t, mapped(fstest.MapFS{"train.parquet": good, "test.parquet": withheld}), imageset.Test, options), imageset.ErrNoSplit)
	assertNote(t, "test.parquet: passed over the test split", notes)

	assert.NotErrorIs(t, refusal(t, mapped(fstest.MapFS{"test.parquet": fixture(t, "unlabelled.parquet")}), imageset.Test, options), imageset.ErrNoSplit)
	assert.NotErrorIs(t, refusal(t, mapped(fstest.MapFS{"train.parquet": withheld}), imageset.Train, options), imageset.ErrNoSplit)
}

func TestRefusesBadParquet(t *testing.T) {
	for name, want := range map[string]string{
		"unlabelled": "row 7: the label is -1, which marks an image as unlabelled",
		"null":       "row 7: the label is null",
		"beyond":     "row 7: the label is 3, but the data names only classes 0 to 2",
		"huge":       "row 7: the label is 4294967296, over the limit of 16777215",
		"path":       "row 7: the image has no bytes, and a path in their place is not followed",
		"broken":     "row 7: ",
		"two-labels": `both "label" and "labels" could be its label column`,
		"two-images": `both "left" and "right" could be its image column`,
		"lists":      `none of its columns ("image", "label") is the label`,
		"text":       `none of its columns ("text", "label") is the image`,
	} {
		assert.ErrorContains(t, refusal(t, table(name), imageset.Train, imageset.Options{}), "testdata/"+name+".parquet: "+want)
	}
	require.ErrorContains(t, refusal(t, table("empty"), imageset.Train, imageset.Options{}), "empty.parquet has no rows")
	require.ErrorContains(t, refusal(t, table("good-hub"), imageset.Train, imageset.Options{Classes: 2}), `row 3: the label is 2 ("bee")`)

	good, numbers := fixture(t, "good-hub.parquet"), fixture(t, "numbers.parquet")
	for want, files := range map[string]fstest.MapFS{
		"data/1.parquet: row 7: ":                                    {"0.parquet": numbers, "1.parquet": fixture(t, "broken.parquet"), "2.parquet": numbers},
		`data/1.parquet: its classes are not those of "0.parquet"`:   {"0.parquet": good, "1.parquet": numbers},
		`more than one data set ("a/train.parquet", "b/train.parque`: {"a/train.parquet": good, "b/train.parquet": good},
		`CIFAR files ("train.bin") and Parquet files ("data/train.p`: {"train.bin": junk, "data/train.parquet": good},
		"Git LFS pointer": {"train.parquet": {Data: []byte("version https://git-lfs.github.com/spec/v1\n")}},
	} {
		assert.ErrorContains(t, refusal(t, mapped(files), imageset.Train, imageset.Options{}), want)
	}
}

func FuzzParquet(f *testing.F) {
	for _, name := range []string{"good-plain", "good-deltas", "good-hub", "words"} {
		f.Add(fixture(f, name+".parquet").Data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		options := imageset.Options{Memory: 32 << 20, Scratch: t.TempDir()}
		set, err := mapped(fstest.MapFS{"train.parquet": {Data: data}}).Open(t.Context(), imageset.Train, options)
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		defer set.Close()
		assert.Positive(t, set.Len())
		assert.Positive(t, set.Classes())
	})
}
