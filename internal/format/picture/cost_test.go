package picture

import (
	"bytes"
	"image"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// allocated returns the bytes that f takes from the heap in all, which is never less than it holds at once.
func allocated(f func()) int64 {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int64(after.TotalAlloc - before.TotalAlloc)
}

func TestTheHeaderTellsWhatDecodingTakes(t *testing.T) {
	for _, s := range samplesOf(t, "large") {
		header, err := Measure(bytes.NewReader(s.File))
		require.NoError(t, err)
		spent := allocated(func() { decoded(t, s.File) })
		// These files need little of the overhead, which must not hide a byte per pixel that went uncounted.
		assert.LessOrEqual(t, spent, header.Bytes-overhead/2, s.Name)
		if header.Bounds.Dy() > 1 { // or some passes of an interlaced picture are empty
			assert.LessOrEqual(t, header.Bytes, spent*5/4+overhead, s.Name)
		}
	}
}

func TestTheOverheadCoversTheLargestHeader(t *testing.T) {
	file := fileNamed(t, "cmyk.jpg")
	var padded bytes.Buffer
	padded.WriteString(jpegSignature)
	padded.Write(segment(exifSegment, exifLabel+"MM\x00\x2a\x00\x00\x00\x08\xff\xff"+
		string(bytes.Repeat([]byte("\xee\xee\x00\x03\x00\x00\x00\x01\x00\x00\x00\x00"), 5000))))
	padded.Write(bytes.Repeat(standardCodes(), (maxTables-len(file))/len(standardCodes())))
	padded.Write(file[len(jpegSignature):])
	assert.Less(t, allocated(func() { decoded(t, padded.Bytes()) }), int64(overhead))
}

func TestCostCoversRendering(t *testing.T) {
	views := []View{{3, 224, 224, 0.875, "bicubic"}, {1, 1, 1, 1, "bicubic"}, {3, 2, 3000, 1, "bicubic"}}
	for _, size := range []image.Point{{1, 1}, {500, 375}, {1, maxSide}, {maxSide, 1}, {maxSide, 2}} {
		m := image.NewRGBA(image.Rectangle{Max: size})
		for _, v := range views {
			dst := make([]float32, v.Channels*v.Height*v.Width)
			spent := allocated(func() { v.Render(dst, m, Jitter{}) })
			assert.LessOrEqual(t, spent, v.Cost(Header{Bounds: m.Rect}), "%v as %v", size, v)
			assert.Less(t, spent, int64(1<<20), "%v as %v", size, v)
		}
	}
	photo := Header{Bounds: image.Rect(0, 0, 4000, 3000), Bytes: 18 << 20}
	assert.InDelta(t, photo.Bytes+2<<20, views[0].Cost(photo), 1<<20)
}

func TestAPictureOfTheViewsSizeTakesNoAllocation(t *testing.T) {
	bounds, dst := image.Rect(0, 0, 32, 32), make([]float32, 3*32*32)
	for _, m := range []image.Image{image.NewGray(bounds), image.NewRGBA(bounds), image.NewNRGBA(bounds)} {
		for _, v := range []View{{1, 32, 32, 1, ""}, {3, 32, 32, 0.875, "bicubic"}} {
			assert.Zero(t, testing.AllocsPerRun(10, func() { v.Render(dst, m, Jitter{true, true, random.New(1, "")}) }))
		}
	}
}
