package imageset_test

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"image"
	"image/color"
	"image/jpeg"
	"image/png"
	"os"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/internal/data/imageset"
	"github.com/zeroshard/zeroshard/internal/format/picture"
	"github.com/zeroshard/zeroshard/internal/testkit/imagesettest"
)

var dot = picture.View{Channels: 3, Height: 1, Width: 1}

func TestEveryKindOfPictureLoads(t *testing.T) {
	var grey, alpha, palette bytes.Buffer
	require.NoError(t, errors.Join(
		jpeg.Encode(&grey, &image.Gray{Pix: bytes.Repeat([]byte{90}, 40), Stride: 8, Rect: image.Rect(0, 0, 8, 5)}, &jpeg.Options{Quality: 100}),
		png.Encode(&alpha, &image.NRGBA{Pix: []byte{200, 100, 50, 128}, Stride: 4, Rect: image.Rect(0, 0, 1, 1)}),
		png.Encode(&palette, image.NewPaletted(image.Rect(0, 0, 2, 9), color.Palette{color.NRGBA{200, 100, 50, 255}})),
	))
	set, _ := open(t, mapped(fstest.MapFS{
		"a/grey.JPG": {Data: grey.Bytes()}, "b/alpha.PNG": {Data: alpha.Bytes()}, "b/misnamed.jpg": {Data: palette.Bytes()},
		"b/cmyk.JPEG": fixture(t, "cmyk.jpg"), "b/progressive.jpeg": fixture(t, "progressive.jpg"),
	}), imageset.Train, imageset.Options{})
	shape, uniform := set.Shape()
	assert.False(t, uniform)
	assert.Zero(t, shape)
	var batch imageset.Batch
	require.NoError(t, batch.Load(set, []int{0, 1, 2, 3, 4}, dot, imageset.Augment{}))
	assert.Equal(t, append([]byte{90, 90, 90}, bytes.Repeat([]byte{200, 100, 50}, 4)...), imagesettest.Bytes(batch.Images))

	set, _ = open(t, mapped(fstest.MapFS{"a/0.png": flat(0, 16, 16), "b/1.jpg": fixture(t, "cmyk.jpg")}), imageset.Train, imageset.Options{})
	shape, uniform = set.Shape()
	assert.True(t, uniform)
	assert.Equal(t, imageset.Shape{Channels: 3, Height: 16, Width: 16}, shape)
}

func TestTheFirstBrokenPictureIsReported(t *testing.T) {
	slow := flat(7, 600, 600).Data
	files := fstest.MapFS{"a/0.png": flat(0, 1, 1), "a/1.png": {Data: slow[:len(slow)-20]}}
	for i := range 50 {
		files[fmt.Sprintf("b/%d.png", i)] = junk
	}
	assert.ErrorContains(t, refusal(t, mapped(files), imageset.Train, imageset.Options{}), "data/a/1.png: ")
}

func TestLoadReportsAFileThatHasGone(t *testing.T) {
	dir := written(t, dots("a/0.png b/1.png"))
	set, _ := open(t, imageset.Dir(dir), imageset.Train, imageset.Options{})
	gone := filepath.Join(dir, "b", "1.png")
	require.NoError(t, os.Remove(gone))
	var batch imageset.Batch
	assert.ErrorContains(t, batch.Load(set, []int{0, 1}, dot, imageset.Augment{}), gone+": ")
}

func TestCancellingStopsOpenAndLoad(t *testing.T) {
	ctx, cancel := context.WithCancel(t.Context())
	data := mapped(dots("a/0.png b/1.png"))
	set, err := data.Open(ctx, imageset.Train, imageset.Options{})
	require.NoError(t, err)
	defer set.Close()
	cancel()
	var batch imageset.Batch
	require.ErrorIs(t, batch.Load(set, []int{0}, dot, imageset.Augment{}), context.Canceled)
	_, err = data.Open(ctx, imageset.Train, imageset.Options{})
	assert.ErrorIs(t, err, context.Canceled)
}

func TestLargeSetsStayOffTheHeap(t *testing.T) {
	const count, side = 90, 256
	pixels := make([]byte, 0, count*side*side)
	for i := range byte(count) {
		pixels = append(pixels, bytes.Repeat([]byte{i}, side*side)...)
	}
	data := mapped(fstest.MapFS{idxImages: imagesettest.IDX(pixels, count, side, side), idxLabels: imagesettest.IDX(make([]byte, count), count)})
	scratch := filepath.Join(t.TempDir(), "new")
	set, _ := open(t, data, imageset.Train, imageset.Options{Scratch: scratch})
	assert.DirExists(t, scratch)
	assert.Less(t, set.Heap(dot, 0), int64(16*count))
	var batch imageset.Batch
	require.NoError(t, batch.Load(set, []int{89, 0, 63, 64, 65}, picture.View{Channels: 1, Height: 1, Width: 1}, imageset.Augment{}))
	assert.Equal(t, []byte{89, 0, 63, 64, 65}, imagesettest.Bytes(batch.Images))

	blocked := filepath.Join(written(t, dots("file")), "file", "scratch")
	assert.ErrorContains(t, refusal(t, data, imageset.Train, imageset.Options{Scratch: blocked}), "choose an --offload-dir that is writable")
}

func TestMemoryIsACap(t *testing.T) {
	data := mapped(fstest.MapFS{"a/small.png": flat(0, 1, 1), "b/large.png": flat(0, 1500, 1000), "b/less.png": flat(0, 1400, 1000)})
	tight, notes := open(t, data, imageset.Train, imageset.Options{Memory: 1 << 20})
	assertNote(t, "large.png: the image needs about", notes)
	var batch imageset.Batch
	large, ok := errors.AsType[*imageset.TooLarge](batch.Load(tight, []int{1}, dot, imageset.Augment{}))
	require.True(t, ok)
	assert.Greater(t, tight.Heap(dot, 1), int64(1500*1000))

	for _, memory := range []int64{large.Needs, 1 << 40} {
		set, notes := open(t, data, imageset.Train, imageset.Options{Memory: memory})
		assert.Empty(t, notes)
		require.NoError(t, batch.Load(set, []int{1}, dot, imageset.Augment{}))
		for _, loaders := range []int{1, 1000} {
			assert.Equal(t, tight.Heap(dot, loaders), set.Heap(dot, loaders), "a budget is reckoned from it")
		}
	}
}

func TestALargePictureDoesNotLieBesideTheGarbageOfTheLast(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	const side = 3000
	large := flat(0, side, side)
	var heaps []uint64
	open(t, mapped(fstest.MapFS{"a/0.png": large, "b/1.png": large}), imageset.Train, imageset.Options{Memory: 2 * side * side, Checking: func(done, total int) {
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		heaps = append(heaps, stats.HeapAlloc)
		assert.Equal(t, []int{len(heaps), 2}, []int{done, total})
	}})
	require.Len(t, heaps, 2)
	assert.Less(t, heaps[1], heaps[0]+side*side/2)
}

func TestSpreadIsEven(t *testing.T) {
	ten := []byte{0, 1, 2, 3, 4, 5, 6, 7, 8, 9}
	set := imagesettest.Grey(t, 1, 1, ten, ten)
	batch := imagesettest.All(t, set.Spread(4))
	assert.Equal(t, []byte{0, 2, 5, 7}, imagesettest.Bytes(batch.Images))
	assert.Equal(t, []int32{0, 2, 5, 7}, batch.Labels)
	assert.Equal(t, []int32{0, 5}, imagesettest.All(t, set.Spread(4).Spread(2)).Labels)
	assert.Equal(t, ten, imagesettest.Bytes(imagesettest.All(t, set.Spread(11)).Images))
	assert.Zero(t, set.Spread(0).Len())
}

func TestAugmentationBelongsToTheImage(t *testing.T) {
	const count, side = 8, 16
	set := imagesettest.Grey(t, side, side, bytes.Repeat(planes(0)[:side*side], count), make([]byte, count))
	view, augment := picture.View{Channels: 1, Height: side, Width: side}, imageset.Augment{Crop: true, Flip: true, Draws: random.New(1, "test")}
	var (
		all   imageset.Batch
		alone [count]imageset.Batch
		group sync.WaitGroup
	)
	for i := range alone {
		group.Go(func() { assert.NoError(t, alone[i].Load(set, []int{i}, view, augment)) })
	}
	require.NoError(t, all.Load(set, []int{7, 6, 5, 4, 3, 2, 1, 0}, view, augment))
	group.Wait()
	for i, image := range slices.Collect(slices.Chunk(all.Images, side*side)) {
		assert.Equal(t, alone[count-1-i].Images, image)
	}
	assert.NotEqual(t, alone[0].Images, alone[1].Images)
}
