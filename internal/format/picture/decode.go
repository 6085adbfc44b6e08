// Package picture turns JPEG and PNG files into a model's input, as PIL and timm's evaluation transform would, so
// that pretrained weights see what they were scored on.
//
// [Measure] reads a file's header, [Decode] its pixels, and a [View] renders them: it resizes the picture and cuts
// a window out of it. Only the window's pixels are computed, from the decoder's own storage, a line at a time.
//
// Colours are taken as they are stored, like PIL's convert("RGB"): alpha is dropped and the colour under it is
// kept, and colour profiles and gamma are ignored. Of a 16-bit sample, the high byte counts.
package picture

import (
	"bufio"
	"bytes"
	"compress/flate"
	"compress/zlib"
	"errors"
	"fmt"
	"image"
	"image/jpeg"
	"image/png"
	"io"
	"path/filepath"
	"slices"
	"strings"

	"github.com/gabriel-vasile/mimetype"
)

const (
	maxPixels = 1 << 28   // a third more than the 200 megapixels of the largest phone cameras
	maxSide   = 1<<16 - 1 // JPEG's own limit
	maxTables = 1 << 14   // bytes of header, less metadata; a JPEG's tables or a PNG's palette take under 2 KiB
	maxExif   = 1 << 16   // bytes of EXIF that are searched, which is all that a JPEG can hold

	// overhead covers what does not grow with the picture: the header, buffers, and the decoder's tables.
	overhead = 512 << 10
)

// A Header is what a file tells before its pixels.
type Header struct {
	Bounds   image.Rectangle // of the upright picture
	Channels int             // 1 if it is stored as grey, else 3
	Bytes    int64           // the most Go heap that Decode takes, its result included
}

// A preamble is the part of a file before its pixels. Metadata, of which editors leave megabytes, is not kept.
type preamble struct {
	Header
	orientation orientation
	tables      []byte // what the decoder needs of this part
	decode      func(io.Reader) (image.Image, error)
}

// Named reports whether a file's extension, in any case, is one that JPEG or PNG files have.
func Named(file string) bool {
	return slices.Contains([]string{".jpg", ".jpeg", ".jpe", ".jfif", ".png"}, strings.ToLower(filepath.Ext(file)))
}

// Measure reads a picture's header, and refuses what Decode would refuse there. It may read r beyond the header.
func Measure(r io.Reader) (Header, error) {
	f, err := readPreamble(bufio.NewReader(r))
	return f.Header, explain(err)
}

// Decode reads a JPEG or a PNG, whatever its file is named, and turns it upright as its EXIF data says. A picture
// of more than 2^28 pixels, or 65,535 a side, is refused before anything is allocated for it.
func Decode(r io.Reader) (image.Image, error) {
	rest := bufio.NewReader(r)
	f, err := readPreamble(rest)
	if err != nil {
		return nil, explain(err)
	}
	m, err := f.decode(io.MultiReader(bytes.NewReader(f.tables), rest))
	if err != nil {
		return nil, explain(err)
	}
	return f.orientation.apply(m), nil
}

func readPreamble(r *bufio.Reader) (f preamble, err error) {
	start, err := r.Peek(512)
	switch {
	case err != nil && !errors.Is(err, io.EOF):
	case bytes.HasPrefix(start, []byte(jpegSignature)):
		err = f.readJPEG(r)
	case bytes.HasPrefix(start, []byte(pngSignature)):
		err = f.readPNG(r)
	default:
		err = foreign(start)
	}
	if err != nil {
		return preamble{}, err
	}
	width, height := f.Bounds.Dx(), f.Bounds.Dy()
	if f.Bounds.Empty() {
		return preamble{}, fmt.Errorf("the picture has no pixels: its header says %dx%d", width, height)
	}
	if max(width, height) > maxSide || int64(width)*int64(height) > maxPixels {
		return preamble{}, fmt.Errorf("a picture of %dx%d is beyond the limit of %d megapixels and %d a side: scale it down",
			width, height, maxPixels/1_000_000, maxSide)
	}
	f.Bounds = f.orientation.bounds(f.Bounds)
	f.Bytes += overhead
	return f, nil
}

// keep adds to the tables a part of the file: its label, which has been read, and the next n bytes.
func (f *preamble) keep(label []byte, r io.Reader, n int64) error {
	if int64(len(f.tables)+len(label))+n > maxTables {
		return fmt.Errorf("the picture is damaged: its header holds over %d bytes of tables", maxTables)
	}
	f.tables = append(append(f.tables, label...), make([]byte, n)...)
	_, err := io.ReadFull(r, f.tables[len(f.tables)-int(n):])
	return err
}

// foreign says what a file that starts so is, if not a picture of ours.
func foreign(start []byte) error {
	kind, _, _ := strings.Cut(mimetype.Detect(start).String(), ";")
	switch {
	case len(start) == 0:
		return errors.New("the file is empty")
	case bytes.HasPrefix(start, []byte("version https://git-lfs")):
		return errors.New("it is a Git LFS pointer, not a picture: run `git lfs pull` in its folder")
	case strings.HasPrefix(kind, "image/"):
		return fmt.Errorf("it is %s, not JPEG or PNG: convert it to one of those", kind)
	case kind == "application/octet-stream":
		return errors.New("it is not a JPEG or PNG picture")
	}
	return fmt.Errorf("it is %s, not a JPEG or PNG picture", kind)
}

// explain puts a decoder's error in a user's terms.
func explain(err error) error {
	switch {
	case errors.Is(err, io.EOF), errors.Is(err, io.ErrUnexpectedEOF):
		return errors.New("the picture is cut short")
	case errors.As(err, new(jpeg.UnsupportedError)), errors.As(err, new(png.UnsupportedError)):
		return fmt.Errorf("the picture is damaged or of a rare kind (%w): save it again as an ordinary JPEG or PNG", err)
	case errors.As(err, new(jpeg.FormatError)), errors.As(err, new(png.FormatError)),
		errors.As(err, new(flate.CorruptInputError)), errors.Is(err, zlib.ErrHeader), errors.Is(err, zlib.ErrChecksum):
		return fmt.Errorf("the picture is damaged or cut short (%w)", err)
	}
	return err
}
