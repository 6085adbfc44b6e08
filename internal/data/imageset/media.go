package imageset

import (
	"hash/crc32"
	"image"
	"io"
	"io/fs"

	"github.com/zeroshard/zeroshard/internal/format/picture"
)

// A medium says what a record holds.
type medium interface {
	measure(record io.Reader) (picture.Header, error)
	decode(record io.Reader) (image.Image, error)
	// checksum is that of the image's own bytes.
	checksum(record io.Reader) (uint32, error)
}

func checksum(r io.Reader) (uint32, error) {
	sum := crc32.NewIEEE()
	_, err := io.Copy(sum, r)
	return sum.Sum32(), err
}

// pixels are records of one byte a value: a grey plane, or a red, a green and a blue one.
type pixels Shape

func (p pixels) bounds() image.Rectangle { return image.Rect(0, 0, p.Width, p.Height) }

func (p pixels) measure(io.Reader) (picture.Header, error) {
	const copies = 3 // the planes, and four bytes for every three of them, with the allocator's rounding
	return picture.Header{Bounds: p.bounds(), Channels: p.Channels, Bytes: int64(copies * Shape(p).Len())}, nil
}

func (p pixels) decode(record io.Reader) (image.Image, error) {
	planes, bounds := make([]byte, Shape(p).Len()), p.bounds()
	if _, err := io.ReadFull(record, planes); err != nil {
		return nil, err
	}
	if p.Channels == 1 {
		return &image.Gray{Pix: planes, Stride: p.Width, Rect: bounds}, nil
	}
	m, area := image.NewRGBA(bounds), p.Height*p.Width
	for i := range area {
		*(*[4]byte)(m.Pix[4*i:]) = [4]byte{planes[i], planes[area+i], planes[2*area+i], 0xff}
	}
	return m, nil
}

func (pixels) checksum(record io.Reader) (uint32, error) { return checksum(record) }

// encoded records are the content of picture files.
type encoded struct{}

func (encoded) measure(record io.Reader) (picture.Header, error) { return picture.Measure(record) }
func (encoded) decode(record io.Reader) (image.Image, error)     { return picture.Decode(record) }
func (encoded) checksum(record io.Reader) (uint32, error)        { return checksum(record) }

// paths are records that name picture files.
type paths struct{ fs.FS }

func (p paths) measure(record io.Reader) (picture.Header, error) {
	return readNamed(p.FS, record, picture.Measure)
}

func (p paths) decode(record io.Reader) (image.Image, error) {
	return readNamed(p.FS, record, picture.Decode)
}

func (p paths) checksum(record io.Reader) (uint32, error) { return readNamed(p.FS, record, checksum) }

func readNamed[T any](fsys fs.FS, record io.Reader, read func(io.Reader) (T, error)) (none T, _ error) {
	name, err := io.ReadAll(record)
	if err != nil {
		return none, err
	}
	file, err := fsys.Open(string(name))
	if err != nil {
		return none, pathless(err)
	}
	defer file.Close()
	return read(file)
}
