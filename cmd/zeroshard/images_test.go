package main

import (
	"bytes"
	"fmt"
	"image"
	"image/color"
	"image/draw"
	"image/jpeg"
	"image/png"
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

const imageFixtures = "../../internal/data/imageset/testdata"

// shades writes a folder for each class as people have them: pictures of several sizes and kinds, among stray files.
// A class's pictures are noise that is as bright as its name says.
func shades(t *testing.T, each int, classes ...string) (dir string) {
	t.Helper()
	dir = t.TempDir()
	noise := rand.New(rand.NewPCG(3, 4))
	for _, class := range classes {
		require.NoError(t, os.Mkdir(filepath.Join(dir, class), 0o700))
		writeFile(t, filepath.Join(dir, class, ".DS_Store"), "\x00\x00\x00\x01Bud1")
		writeFile(t, filepath.Join(dir, class, "._0.JPG"), "\x00\x05\x16\x07")
		writeFile(t, filepath.Join(dir, class, "Thumbs.db"), "\xd0\xcf\x11\xe0")
		for i := range each {
			bounds := image.Rect(0, 0, 20+3*i, 40-i)
			m := []draw.Image{image.NewRGBA(bounds), image.NewGray(bounds), image.NewNRGBA(bounds)}[i%3]
			level := func() uint8 {
				return map[string]uint8{"dark": 0, "grey": 90, "light": 180}[class] + uint8(noise.IntN(60))
			}
			for p := range bounds.Dx() * bounds.Dy() {
				m.Set(p%bounds.Dx(), p/bounds.Dx(), color.NRGBA{level(), level(), level(), 250})
			}
			var file bytes.Buffer
			if i%3 == 0 {
				require.NoError(t, jpeg.Encode(&file, m, nil))
			} else {
				require.NoError(t, png.Encode(&file, m))
			}
			writeFile(t, filepath.Join(dir, class, fmt.Sprint(i, []string{".JPG", ".png", ".PNG"}[i%3])), file.String())
		}
	}
	return dir
}

func TestLearnsFromAFolderOfPictures(t *testing.T) {
	t.Parallel()
	data := shades(t, 6, "dark", "grey", "light")
	writeFile(t, filepath.Join(data, "grey", "print.JPEG"), readFile(t, imageFixtures, "cmyk.jpg"))
	r := trainOn(t, data, "--size 8 --epochs 12 --eps 2/255 --eval-samples 6")
	assert.JSONEq(t, `{"architecture": "small-cnn", "channels": 3, "height": 8, "width": 8, "classes": 3, "label_names": ["dark", "grey", "light"]}`,
		readFile(t, r.dir, "config.json"))
	assert.Subset(t, r.summary, map[string]any{"clean_accuracy": 1.0, "train_images": 19.0, "test_images": 6.0, "scored_on": "training_data"})
	assert.Subset(t, r.summary["settings"], map[string]any{"lr": 5e-3, "classes": 3.0, "size": 8.0, "augment": []any{}, "eval_samples": 6.0})
	assert.Regexp(t, `(?s)^Warning: the data has no test split.*\nscored on +6 training images\n`, r.printed)

	// By its own order, this set's "light" would be class 1.
	assert.Equal(t, []float64{100, 100}, scores(t, "--eps 0 --attack-steps 1 --model", r.dir, "--data", shades(t, 2, "dark", "light")))
	assert.Equal(t, []float64{100, 100}, scores(t, "--eps 0 --attack-steps 1 --model small-cnn --size 8 --weights", filepath.Join(r.dir, "model.safetensors"), "--data", data))
	assert.Contains(t, fail(t, statusFailed, with("evaluate --model", r.dir, "--data", shades(t, 1, "dark", "pale"))), `the class "pale" is not one of the model's 3`)
}

func TestLearnsFromParquetAndCIFAR(t *testing.T) {
	t.Parallel()
	hub, cifar := t.TempDir(), t.TempDir()
	for _, split := range []string{"train", "test"} {
		writeFile(t, filepath.Join(hub, split+"-00000-of-00001.parquet"), readFile(t, imageFixtures, "good-hub.parquet"))
		writeFile(t, filepath.Join(cifar, split+".bin"), "\x00\x05"+strings.Repeat("\x10", 3*32*32)+"\x00\x63"+strings.Repeat("\xf0", 3*32*32))
	}
	const flags = "--size 4 --method none --ranks 1 --epochs 8"
	r := trainUnscored(t, cifar, flags)
	assert.Contains(t, readFile(t, r.dir, "config.json"), `"classes": 100`)
	assert.Equal(t, []float64{100, 100}, scores(t, "--eps 0 --attack-steps 1 --model", r.dir, "--data", cifar))

	r = trainUnscored(t, hub, flags)
	assert.Regexp(t, `"zebra",\s+"ant",\s+"bee"`, readFile(t, r.dir, "config.json"))
	evaluate := func(data string) []float64 {
		return scores(t, "--eps 0 --attack-steps 1 --model", r.dir, "--data", data)
	}
	assert.Equal(t, evaluate(hub), evaluate(filepath.Join(imageFixtures, "words.parquet")), "the same images, with the classes in another order")
}

// Only its header says that the picture is large, so the budget that is named gets as far as finding it damaged.
func TestTheLeastBudgetAllowsForALargePicture(t *testing.T) {
	t.Parallel()
	data := shades(t, 1, "dark", "light")
	jpeg := []byte(readFile(t, data, "dark", "0.JPG"))
	frame := bytes.Index(jpeg, []byte{0xff, 0xc0})
	copy(jpeg[frame+5:], []byte{0x1c, 0, 0x1c, 0})
	writeFile(t, filepath.Join(data, "dark", "huge.jpg"), string(jpeg))
	args := training(data, t.TempDir(), "--size 8", nil)
	assert.Contains(t, fail(t, statusFailed, append(args, fmt.Sprint("--memory=", leastKiB(t, args), "KiB"))), "huge.jpg: the picture is damaged")
}

func TestScoresHeldOutImagesOrNone(t *testing.T) {
	t.Parallel()
	data, held := shades(t, 2, "dark", "light"), shades(t, 3, "light")
	out := t.TempDir()
	assert.Contains(t, succeed(t, training(data, out, "--size 8", with("--eval-data", held))), "scored on        3 held-out images")
	assert.Contains(t, readFile(t, out, "summary.json"), `"scored_on": "eval_data"`)

	r := trainOn(t, data, "--size 8 --eval-samples 0")
	for _, key := range []string{"clean_accuracy", "pgd_accuracy", "test_images", "scored_on"} {
		assert.NotContains(t, r.summary, key)
	}
	assert.NotRegexp(t, "Scoring|Warning: the data|PGD-", r.printed)
	assert.Len(t, snapshot(t, r.dir), 5)
}

func TestAugmentationDependsOnTheSeedAndNotOnTheSplit(t *testing.T) {
	t.Parallel()
	data := shades(t, 3, "dark", "light")
	const still = "--size 8 --in-order --method none --optimizer sgd --lr 1e-30 " // so that only the images differ
	losses := func(flags string) []any { return trainUnscored(t, data, still+flags).column("loss") }
	plain, both := losses(""), losses("--augment crop,flip")
	assert.Equal(t, plain[0], plain[1])
	assert.NotEqual(t, both[0], both[1], "each epoch has its own draws")
	assert.InEpsilonSlice(t, both, losses("--augment flip,crop --ranks 3 --batch 1 --accumulate 2"), 1e-6)
	assert.Equal(t, plain, losses("--augment none"))
	for _, one := range []string{"crop", "flip"} {
		assert.NotContains(t, [][]any{plain, both}, losses("--augment "+one), one)
	}
}

func TestBadImagesAndWeightsAreNamedBeforeTheFirstStep(t *testing.T) {
	t.Parallel()
	data, root := shades(t, 2, "dark", "grey", "light"), t.TempDir()
	broken := damagedCopy(t, data, edit(filepath.Join("grey", "1.png"), func(s string) string { return s[:len(s)/2] }))
	pickle := saved(t, "best.pth", "PK\x03\x04"+strings.Repeat("\x00", 26)+"best/data.pkl")
	for _, c := range []struct {
		args []string
		want string
	}{
		{with("--data", broken), filepath.Join(broken, "grey", "1.png") + ": the picture is damaged"},
		{with("--eval-data", broken), filepath.Join(broken, "grey", "1.png") + ": the picture is damaged"},
		{with("--classes 2"), filepath.Join(data, "light", "0.JPG") + `: the label is 2 ("light"), and the model has classes 0 to 1`},
		{with("--eval-data", stripes{4, 6, 4, 4, 4}.write(t)), testLabels + ": image 4: the label is 3"},
		{with("--data", broken, "--model", "resnet18", "--weights", pickle), `python -c "`},
		{with("--weights", data), "is a folder, and a model's folder goes to --model"},
		{with("--model", pickle), `python -c "`},
		{with("--weights", filepath.Join(root, "model.safetensors")), "the run would replace --weights"},
	} {
		assert.Contains(t, fail(t, statusFailed, append(with("adversarial --size 32 --data", data, "--out", root), c.args...)), c.want)
	}
	assert.Empty(t, snapshot(t, root))
}
