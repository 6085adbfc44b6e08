package picture

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"image"
	"image/color"
	"image/jpeg"
	"io"
	"slices"
	"sync"
)

const (
	jpegSignature = "\xff\xd8"
	exifLabel     = "Exif\x00\x00"

	// adobeInks is the segment by which Adobe's programs say that four components are inverted CMYK.
	adobeInks = "\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
)

// standardCodes is the segment of Huffman tables that annex K of T.81 suggests, and that Go's encoder writes.
// Frames from webcams use them and leave them out.
var standardCodes = sync.OnceValue(func() []byte {
	var file bytes.Buffer
	_ = jpeg.Encode(&file, image.NewRGBA(image.Rect(0, 0, 1, 1)), nil) // a Buffer's Write never fails
	marker := []byte{0xff, huffmanTables}
	_, rest, _ := bytes.Cut(file.Bytes(), marker)
	return append(marker, rest[:binary.BigEndian.Uint16(rest)]...)
})

// Markers, from table B.1 of ITU-T T.81.
const (
	baselineFrame    = 0xc0
	progressiveFrame = 0xc2
	huffmanTables    = 0xc4
	firstRestart     = 0xd0
	lastRestart      = 0xd7
	endOfImage       = 0xd9
	startOfScan      = 0xda
	jfifSegment      = 0xe0
	exifSegment      = 0xe1
	adobeSegment     = 0xee
)

// readJPEG reads segments up to the first scan's data.
func (f *preamble) readJPEG(r *bufio.Reader) error {
	f.decode = jpeg.Decode
	if err := f.keep(nil, r, int64(len(jpegSignature))); err != nil {
		return err
	}
	var frame []byte
	var progressive bool
	label := make([]byte, 4)
	for label[1] != startOfScan {
		n, err := nextSegment(r, label)
		switch marker := label[1]; {
		case err != nil:
		case marker == exifSegment && f.orientation == 0 && follows(r, exifLabel):
			f.orientation, err = readOrientation(r, n)
		case marker == jfifSegment && follows(r, "JFIF\x00"), marker == adobeSegment && follows(r, "Adobe"):
			kept := min(n, 12) // these tell the colour space, and a thumbnail may follow
			binary.BigEndian.PutUint16(label[2:], uint16(kept+2))
			if err = f.keep(label, r, kept); err == nil {
				_, err = r.Discard(int(n - kept))
			}
		case marker >= jfifSegment:
			_, err = r.Discard(int(n))
		default:
			err = f.keep(label, r, n)
			if err == nil && baselineFrame <= marker && marker <= progressiveFrame && frame == nil {
				frame, progressive = f.tables[len(f.tables)-int(n):], marker == progressiveFrame
			}
		}
		if err != nil {
			return err
		}
	}
	config, err := jpeg.DecodeConfig(bytes.NewReader(f.tables))
	if err != nil {
		return err
	}
	f.Bounds, f.Channels = image.Rect(0, 0, config.Width, config.Height), 3
	f.Bytes = samples(config, frame)
	if progressive {
		f.Bytes += 4 * f.Bytes // every coefficient is kept, as an int32, until the last scan
	}
	switch config.ColorModel {
	case color.GrayModel:
		f.Channels = 1
	case color.CMYKModel:
		f.assume([]byte(adobeInks))
		fallthrough
	case color.RGBAModel:
		f.Bytes += 4 * int64(config.Width) * int64(config.Height) // the planes are interleaved into a copy
	}
	f.assume(standardCodes())
	return nil
}

// assume supplies a segment that the decoder needs and PIL does without. The file's own comes later and prevails.
func (f *preamble) assume(segment []byte) {
	f.tables = slices.Insert(f.tables, len(jpegSignature), segment...)
}

// nextSegment reads a segment's marker and length into label, and returns the size of its body. Like the
// decoders, it passes over stray bytes and padding.
func nextSegment(r *bufio.Reader, label []byte) (n int64, err error) {
	label[0], label[1] = 0, 0
	for label[0] != 0xff || label[1] == 0 || label[1] == 0xff || firstRestart <= label[1] && label[1] <= lastRestart {
		label[0] = label[1]
		if label[1], err = r.ReadByte(); err != nil {
			return 0, err
		}
	}
	if label[1] == endOfImage {
		return 0, jpeg.FormatError("it ends before any pixels")
	}
	if _, err := io.ReadFull(r, label[2:]); err != nil {
		return 0, err
	}
	if n = int64(binary.BigEndian.Uint16(label[2:])) - 2; n < 0 {
		return 0, jpeg.FormatError("short segment length")
	}
	return n, nil
}

func follows(r *bufio.Reader, text string) bool {
	next, _ := r.Peek(len(text)) // a failure comes again at the next read
	return string(next) == text
}

// samples returns the size of a picture's planes, given a frame header that the decoder has accepted. Each
// component has its own number of 8x8 blocks in a unit, and the picture is padded to whole units.
func samples(config image.Config, frame []byte) int64 {
	const first, size = 7, 3 // of the byte that holds each component's blocks across and down
	blocks := 0
	for i := first; i < len(frame); i += size {
		blocks += int(frame[i]>>4) * int(frame[i]&15)
	}
	width, height := 8*int(frame[first]>>4), 8*int(frame[first]&15)
	return int64((config.Width+width-1)/width) * int64((config.Height+height-1)/height) * int64(blocks) * 64
}
