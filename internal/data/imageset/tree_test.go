package imageset_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

func TestFolderAsPeopleHaveIt(t *testing.T) {
	files := dots("10/a.png 9/a.PNG Zebra/B.Jpeg Zebra/a.JPG Zebra/deep/er/a.png ant/a.png ñandú/猫.png " +
		"cover.png .ipynb_checkpoints/a.png ant/.ipynb_checkpoints/a.png __MACOSX/ant/a.png ant/b.webp ant/c.GIF gifs/a.gif")
	for _, stray := range []string{".DS_Store", "ant/.DS_Store", "ant/._a.png", "ant/Thumbs.db", "ant/a.txt", "labels.csv"} {
		files[stray] = junk
	}
	set, notes := open(t, mapped(files), imageset.Train, imageset.Options{})
	batch := imagesettest.All(t, set)
	assert.Equal(t, []string{"10", "9", "Zebra", "ant", "ñandú"}, set.Names())
	assert.Equal(t, 5, set.Classes())
	assert.Equal(t, []byte{0, 1, 2, 3, 4, 5, 6}, imagesettest.Bytes(batch.Images))
	assert.Equal(t, []int32{0, 1, 2, 2, 2, 3, 4}, batch.Labels)
	assert.Equal(t, []string{
		`data: passed over 1 picture outside any class's folder, "cover.png".`,
		`data: passed over 3 pictures that are not JPEG or PNG, such as "ant/b.webp".`,
		`data: passed over 1 folder with no JPEG or PNG pictures, "gifs".`,
	}, notes)
}

func TestSplitsOfAFolder(t *testing.T) {
	for names, want := range map[string]struct {
		train, test []byte
		note        string
	}{
		"train/a/0.png train/b/1.png val/a/2.png val/b/3.png":                                   {[]byte{0, 1}, []byte{2, 3}, ""},
		"Training/a/0.png Training/b/1.png TEST/b/2.png":                                        {[]byte{0, 1}, []byte{2}, ""},
		"seg_train/a/0.png seg_train/b/1.png seg_test/a/2.png seg_pred/3.png":                   {[]byte{0, 1}, []byte{2}, `1 folder outside any split, "seg_pred"`},
		"train/a/0.png train/b/1.png test/a/2.png valid/a/3.png":                                {[]byte{0, 1}, []byte{3}, `"valid" is taken as the test split, not "test"`},
		"train/a/0.png train/b/1.png extra_train/a/2.png":                                       {[]byte{0, 1}, nil, `"train" is taken as the train split, not "extra_train"`},
		"train/a/0.png train/b/1.png test/2.png test/3.png":                                     {[]byte{0, 1}, nil, `2 pictures outside any class's folder`},
		"bus/0.png test_tube/1.png train/2.png":                                                 {[]byte{0, 1, 2}, nil, ""},
		"bullet_train/0.png freight_train/1.png":                                                {[]byte{0, 1}, nil, ""},
		"bullet_train/images/0.png cat/images/1.png":                                            {[]byte{0, 1}, nil, ""},
		"train/a/0.png train/b/1.png val/a/2.png train.txt test.csv metadata.parquet train.zip": {[]byte{0, 1}, []byte{2}, ""},
	} {
		t.Run(names, func(t *testing.T) {
			data := mapped(dots(names))
			train, notes := open(t, data, imageset.Train, imageset.Options{})
			assert.Equal(t, want.train, imagesettest.Bytes(imagesettest.All(t, train).Images))

			options := imageset.Options{Names: train.Names(), Note: func(note string) { notes = append(notes, note) }}
			if want.test == nil {
				require.ErrorIs(t, refusal(t, data, imageset.Test, options), imageset.ErrNoSplit)
				want.test = want.train
			}
			held, err := data.OpenHeldOut(t.Context(), options)
			require.NoError(t, err)
			defer held.Close()
			assert.Equal(t, want.test, imagesettest.Bytes(imagesettest.All(t, held).Images))
			assertNote(t, want.note, notes)
		})
	}
}

func TestHeldOutSaysWhenItIsTheTrainingSplit(t *testing.T) {
	var notes []string
	set, err := mapped(dots("train/a/0.png train/b/1.png")).OpenHeldOut(t.Context(), imageset.Options{Note: func(note string) { notes = append(notes, note) }})
	require.NoError(t, err)
	defer set.Close()
	assert.Contains(t, notes, "data has no labelled test or validation images, so its training images are taken.")
}

func TestHeldOutWarnsIfOnlyOneSideNamesItsClasses(t *testing.T) {
	named, numbered := mapped(dots("2/0.png 10/1.png")), mapped(fstest.MapFS{"test.parquet": fixture(t, "numbers.parquet")})
	for _, c := range []struct {
		data  imageset.Folder
		model []string
		want  string
	}{
		{named, nil, `the model only numbers its classes, so 0, 1 and so on are taken for "2", "10" in data.`},
		{numbered, []string{"c", "a", "b"}, `data only numbers its classes, so 0, 1 and so on are taken for the model's "c", "a", "b".`},
		{named, []string{"2", "10"}, ""},
		{numbered, nil, ""},
	} {
		var notes []string
		set, err := c.data.OpenHeldOut(t.Context(), imageset.Options{Names: c.model, Note: func(note string) { notes = append(notes, note) }})
		require.NoError(t, err)
		require.NoError(t, set.Close())
		assertNote(t, c.want, notes)
	}
}

func TestClassesAreMatchedByName(t *testing.T) {
	model := []string{"zebra", "ant", "caf\u00e9", "bee"}
	set, _ := open(t, mapped(dots("bee/0.png cafe\u0301/1.png zebra/2.png")), imageset.Train, imageset.Options{Names: model})
	assert.Equal(t, []int32{3, 2, 0}, imagesettest.All(t, set).Labels)
	assert.Equal(t, model, set.Names())
	assert.Equal(t, 4, set.Classes())

	_, notes := open(t, mapped(dots("a/0.png b/1.png")), imageset.Train, imageset.Options{Classes: 3})
	assert.Equal(t, []string{"data has 2 classes, which are taken in order for the first of the model's 3."}, notes)
}

func TestRefusesBadFolders(t *testing.T) {
	with := func(name string, file *fstest.MapFile) fstest.MapFS {
		files := dots("a/0.png b/1.png")
		files[name] = file
		return files
	}
	for want, c := range map[string]struct {
		files   fstest.MapFS
		options imageset.Options
	}{
		"data holds no data set; name a folder that holds IDX files":      {files: fstest.MapFS{"cifar-10-binary.tar.gz": junk}},
		"(it has 2 pictures outside any class's folder":                   {files: dots("0.png 1.png")},
		"(it has 2 pictures that are not JPEG or PNG":                     {files: dots("a/0.bmp b/1.bmp")},
		"data/train has no labelled pictures":                             {files: dots("train/cat.0.png train/dog.0.png test1/0.png")},
		`train has no labelled pictures (it has 1 picture outside`:        {files: dots("train/0.png test/0.png sample/0.png")},
		`only one class, "flowers"`:                                       {files: dots("flowers/a/0.png flowers/b/1.png")},
		`has no train images, only "val"`:                                 {files: dots("val/a/0.png val/b/1.png")},
		"data/b/empty.jpg: ":                                              {files: with("b/empty.jpg", &fstest.MapFile{})},
		"data/a/cut.png: ":                                                {files: with("a/cut.png", &fstest.MapFile{Data: flat(7, 90, 90).Data[:60]})},
		`two\nlines.png": `:                                               {files: with("a/two\nlines.png", junk)},
		"more than 32 folders deep":                                       {files: with(strings.Repeat("a/", 33)+"0.png", junk)},
		`pictures by class ("a/0.png") and IDX files ("` + idxImages:      {files: with(idxImages, images)},
		`data/c/2.png: the label is 2 ("c"), and the model has classes 0`: {with("c/2.png", junk), imageset.Options{Classes: 2}},
		`data/b/1.png: the class "b" is not one of the model's 2 ("a", `:  {dots("a/0.png b/1.png"), imageset.Options{Names: []string{"a", "B"}}},
		`the model has several classes called "a"`:                        {dots("a/0.png"), imageset.Options{Names: []string{"b", "a", "a"}}},
	} {
		assert.ErrorContains(t, refusal(t, mapped(c.files), imageset.Train, c.options), want)
	}
}

func TestLinksAreFollowed(t *testing.T) {
	dir := written(t, dots("data/a/0.png elsewhere/1.png class/2.png"))
	link := func(target, name string) error {
		return os.Symlink(filepath.Join(dir, target), filepath.Join(dir, "data", name))
	}
	if err := link("elsewhere/1.png", "a/1.png"); err != nil {
		t.Skip("symbolic links are not allowed:", err)
	}
	require.NoError(t, link("class", "b"))
	require.NoError(t, link("nowhere", "c"))
	data := imageset.Dir(filepath.Join(dir, "data"))
	set, notes := open(t, data, imageset.Train, imageset.Options{})
	batch := imagesettest.All(t, set)
	assert.Equal(t, []byte{0, 1, 2}, imagesettest.Bytes(batch.Images))
	assert.Equal(t, []int32{0, 0, 1}, batch.Labels)
	assert.Equal(t, []string{data.Name + `: passed over 1 broken link, "c".`}, notes)

	require.NoError(t, link("nowhere", "a/gone.png"))
	require.ErrorContains(t, refusal(t, data, imageset.Train, imageset.Options{}), "a/gone.png: ")
	require.NoError(t, link("data", "b/up"))
	assert.ErrorContains(t, refusal(t, data, imageset.Train, imageset.Options{}), "b/up leads back to a folder that holds it")
}

func TestNamesThatAreNotUTF8(t *testing.T) {
	dir := written(t, dots("a/0.png b/1.png"))
	if err := os.Rename(filepath.Join(dir, "b"), filepath.Join(dir, "caf\xe9")); err != nil {
		t.Skip("the file system takes only Unicode:", err)
	}
	set, _ := open(t, imageset.Dir(dir), imageset.Train, imageset.Options{Names: []string{"caf\ufffd", "a"}})
	assert.Equal(t, []int32{1, 0}, imagesettest.All(t, set).Labels)
}
