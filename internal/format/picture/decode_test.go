package picture

import (
	"bytes"
	"encoding/binary"
	"errors"
	"hash/crc32"
	"image"
	"image/draw"
	"io"
	"slices"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestDecodesAsPILDoes(t *testing.T) {
	for _, s := range samplesOf(t, "decoded") {
		t.Run(s.Name, func(t *testing.T) {
			header, err := Measure(bytes.NewReader(s.File))
			require.NoError(t, err)
			m, err := Decode(iotest.OneByteReader(bytes.NewReader(s.File)))
			require.NoError(t, err)
			require.Equal(t, image.Rect(0, 0, s.View.Width, s.View.Height), m.Bounds())
			assert.Equal(t, m.Bounds(), header.Bounds)
			assert.Equal(t, s.Stored, header.Channels)

			// JPEG lets decoders differ by a level in each component, and blue counts luma once and chroma 1.8 times.
			tolerance := 0.0
			if strings.HasSuffix(s.Name, ".jpg") {
				tolerance = 3
			}
			assert.InDeltaSlice(t, s.Want, levels(t, s.View, m, Jitter{}), tolerance)
			s.View.Channels = 1
			assert.InDeltaSlice(t, s.Luma, levels(t, s.View, m, Jitter{}), min(tolerance, 2))
		})
	}
}

// The decoders' inverse transforms differ now and then, but what follows them is libjpeg's to the bit.
func TestChromaIsRestoredAsByLibjpeg(t *testing.T) {
	for _, s := range samplesOf(t, "decoded") {
		if m, ok := decoded(t, s.File).(*image.YCbCr); ok {
			same := 0
			for i, level := range whole(t, m) {
				if level == s.Want[i] {
					same++
				}
			}
			assert.Greater(t, same, len(s.Want)*9/10, s.Name)
		}
	}
}

func TestATurnedPictureIsAnImageLikeAnyOther(t *testing.T) {
	for o := range orientation(len(axes)) {
		m := o.apply(decoded(t, fileNamed(t, "rgb-8.png")))
		plain := image.NewRGBA(m.Bounds())
		draw.Draw(plain, plain.Rect, m, image.Point{}, draw.Src)
		assert.Equal(t, whole(t, plain), whole(t, m), "orientation %d", o)
	}
}

func segment(marker byte, body string) []byte {
	return append(binary.BigEndian.AppendUint16([]byte{0xff, marker}, uint16(len(body)+2)), body...)
}

func chunk(name string, body []byte) []byte {
	c := slices.Concat(binary.BigEndian.AppendUint32(nil, uint32(len(body))), []byte(name), body)
	return binary.BigEndian.AppendUint32(c, crc32.ChecksumIEEE(c[4:]))
}

// afterIHDR is where a PNG's second chunk starts.
const afterIHDR = 33

func TestWhatEditorsLeaveInAFileChangesNothing(t *testing.T) {
	upright, turned, png := fileNamed(t, "420.jpg"), fileNamed(t, "turned-6.jpg"), fileNamed(t, "rgb-8.png")
	with := func(file []byte, at int, extra []byte) []byte { return slices.Concat(file[:at], extra, file[at:]) }
	exif := func(entry string) []byte {
		return segment(exifSegment, exifLabel+"MM\x00\x2a\x00\x00\x00\x08\x00\x01\x01\x12"+entry+"\x00\x00\x00\x00")
	}
	for name, c := range map[string]struct{ clean, file []byte }{
		"a video after the end": {upright, slices.Concat(upright, []byte("\x00\x00\x00\x18ftypmp42"))},
		"stray bytes":           {turned, with(turned, 2, []byte("\x00\x01\xff\x00\xff\xd0\xff\xff"))},
		"XMP before EXIF":       {turned, with(turned, 2, segment(exifSegment, "http://ns.adobe.com/xap/1.0/\x00<x/>"))},
		"a thumbnail":           {turned, with(turned, 2, segment(jfifSegment, "JFXX\x00\x10"+string(upright)))},
		"a large thumbnail":     {turned, with(turned, 2, segment(jfifSegment, "JFIF\x00"+string(make([]byte, 65000))))},
		"broken EXIF":           {upright, with(upright, 2, segment(exifSegment, exifLabel+"II\x2a\x00\xff\xff\xff\x7f"))},
		"orientation 9":         {upright, with(upright, 2, exif("\x00\x03\x00\x00\x00\x01\x00\x09\x00\x00"))},
		"a 32-bit orientation":  {turned, with(upright, 2, exif("\x00\x04\x00\x00\x00\x01\x00\x00\x00\x06"))},
		"text after the end":    {png, slices.Concat(png, []byte("\r\n"))},
		"a large private chunk": {png, with(png, afterIHDR, chunk("mkBT", make([]byte, 4*maxTables)))},
		"large, broken EXIF":    {png, with(png, afterIHDR, chunk("eXIf", make([]byte, 4*maxExif)))},
	} {
		assert.Equal(t, whole(t, decoded(t, c.clean)), whole(t, decoded(t, c.file)), name)
	}
}

func pngOfSize(width, height uint32) []byte {
	header := binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, width), height)
	return slices.Concat([]byte(pngSignature), chunk("IHDR", append(header, 8, 6, 0, 0, 0)), chunk("IDAT", nil))
}

func TestRefusalsSayWhatIsWrong(t *testing.T) {
	jpeg, png := fileNamed(t, "420.jpg"), fileNamed(t, "rgb-8.png")
	frame := bytes.Index(jpeg, []byte{0xff, baselineFrame})
	patched := func(at int, with string) string {
		return string(jpeg[:frame+at]) + with + string(jpeg[frame+at+len(with):])
	}
	files := map[string]string{
		"": "the file is empty",
		"<!DOCTYPE html><html><body>Not found</body></html>":        "it is text/html, not a JPEG or PNG",
		"version https://git-lfs.github.com/spec/v1\noid sha256:00": "git lfs pull",
		"\x00\x00\x00\x18ftypheic\x00\x00\x00\x00mif1heic":          "it is image/heic, not JPEG or PNG: convert it",
		string(make([]byte, 1000)):                                  "it is not a JPEG or PNG picture",
		"\xff\xd8\xff\xd9":                                          "ends before any pixels",
		patched(1, "\xc9"):                                          "rare kind", // arithmetic coding
		patched(4, "\x0c"):                                          "rare kind", // 12 bits
		patched(11, "\x31"):                                         "rare kind", // chroma at a third
		patched(5, "\x00\x00"):                                      "no pixels: its header says 21x0",
		patched(5, "\xff\xff\xff\xff"):                              "65535x65535 is beyond the limit of 268 megapixels",
		string(pngOfSize(1<<14, 1<<14+1)):                           "16384x16385 is beyond the limit",
		string(pngOfSize(1, 1<<16)):                                 "1x65536 is beyond the limit",
		pngSignature + string(chunk("CgBI", nil)):                   "Apple's CgBI",
		string(png[:afterIHDR]) + "\x7f\xff\xff\xffPLTE":            "damaged: its header holds over",
	}
	for _, s := range samplesOf(t, "foreign") {
		files[string(s.File)] = "it is image/" + s.Name + ", not JPEG or PNG"
	}
	for file, want := range files {
		_, err := Measure(strings.NewReader(file))
		assert.ErrorContains(t, err, want)
		spent := allocated(func() { _, err = Decode(strings.NewReader(file)) })
		assert.ErrorContains(t, err, want)
		assert.Less(t, spent, int64(overhead), want)
	}
}

func TestTheLargestPhotosAreWithinTheLimit(t *testing.T) {
	header, err := Measure(bytes.NewReader(pngOfSize(16320, 12240)))
	require.NoError(t, err)
	assert.InEpsilon(t, 4*16320*12240, header.Bytes, 0.01)
}

func TestAFileThatStopsEarlyIsAnError(t *testing.T) {
	failure := errors.New("the disk failed")
	for _, name := range []string{"turned-6.jpg", "420-progressive.jpg", "rgb-turned.png", "palette-4-interlaced.png"} {
		file := fileNamed(t, name)
		for n := len(pngSignature); n < len(file); n++ {
			_, err := Decode(bytes.NewReader(file[:n]))
			require.ErrorContains(t, err, "cut short", "%d bytes of %s", n, name)
			_, err = Decode(io.MultiReader(bytes.NewReader(file[:n]), iotest.ErrReader(failure)))
			require.ErrorContains(t, err, failure.Error(), "%d bytes of %s", n, name)
		}
	}
}

func TestDamageAnywhereInAPNGIsFound(t *testing.T) {
	file := fileNamed(t, "palette-4.png")
	for i := len(pngSignature); i < len(file); i++ {
		file[i] ^= 0x10
		_, err := Decode(bytes.NewReader(file))
		assert.ErrorContains(t, err, "the picture is ", "byte %d", i)
		file[i] ^= 0x10
	}
}

func TestNamed(t *testing.T) {
	for _, file := range []string{"a.jpg", "n01/a.JPEG", "a.b.Png", "a.jfif", "a.jpe"} {
		assert.True(t, Named(file), file)
	}
	for _, file := range []string{"jpg", ".DS_Store", "Thumbs.db", "a.jpg.txt", "a.png/notes", "a.gif"} {
		assert.False(t, Named(file), file)
	}
}

func FuzzDecode(f *testing.F) {
	for _, s := range samplesOf(f, "decoded") {
		if len(s.File) < 4096 {
			f.Add(s.File)
		}
	}
	f.Fuzz(func(t *testing.T, file []byte) {
		header, refusal := Measure(bytes.NewReader(file))
		if header.Bytes > 4<<20 {
			return
		}
		m, err := Decode(bytes.NewReader(file))
		if err != nil {
			require.NotContains(t, err.Error(), "\n")
			return
		}
		require.NoError(t, refusal)
		require.Equal(t, header.Bounds, m.Bounds())
		levels(t, View{Channels: 3, Height: 5, Width: 5, Filter: "bicubic"}, m, Jitter{})
		whole(t, m)
	})
}
