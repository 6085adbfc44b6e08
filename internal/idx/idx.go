// Package idx reads and writes the IDX files in which MNIST and its relatives are published: two zero bytes,
// an element type, the number of dimensions, each dimension as a big-endian uint32, then the elements.
// Only unsigned bytes are supported.
package idx

import (
	"bufio"
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"

	"github.com/dustin/go-humanize"
)

// MaxBytes is the most that an array may hold: about twice the largest split of EMNIST.
const MaxBytes = 1 << 30

const unsignedByte = 0x08

// An Array holds bytes in row-major order.
type Array struct {
	Shape []int
	Data  []byte
}

// ReadFile reads an IDX file, gzipped or not whatever its name says.
//
// It goes through the file twice, and allocates only after the first pass has found exactly the bytes that
// the header claims. A gzipped file's size cannot tell that.
func ReadFile(fsys fs.FS, name string) (Array, error) {
	var array Array
	err := withElements(fsys, name, func(shape []int, size int, elements io.Reader) error {
		if err := checkLength(elements, shape, size); err != nil {
			return err
		}
		array = Array{shape, make([]byte, size)}
		return nil
	})
	if err != nil {
		return Array{}, err
	}
	return array, withElements(fsys, name, func(_ []int, _ int, elements io.Reader) error {
		_, err := io.ReadFull(elements, array.Data)
		return err
	})
}

// Write writes a as an uncompressed IDX file.
func Write(w io.Writer, a Array) error {
	header := []byte{0, 0, unsignedByte, byte(len(a.Shape))}
	for _, n := range a.Shape {
		header = binary.BigEndian.AppendUint32(header, uint32(n))
	}
	_, err := w.Write(append(header, a.Data...))
	return err
}

// withElements opens a file, reads its header, and calls use with what follows.
func withElements(fsys fs.FS, name string, use func(shape []int, size int, elements io.Reader) error) error {
	file, err := fsys.Open(name)
	if err != nil {
		return err
	}
	defer file.Close()
	r := bufio.NewReader(file)
	if start, _ := r.Peek(2); string(start) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(r)
		if err != nil {
			return damaged(err)
		}
		r = bufio.NewReader(unzipped)
	}
	if err := checkMagic(r); err != nil {
		return err
	}
	shape, size, err := readShape(r)
	if err != nil {
		return err
	}
	return use(shape, size, r)
}

func checkMagic(r *bufio.Reader) error {
	start, err := r.Peek(16)
	switch {
	case len(start) < 4:
		return damaged(err)
	case bytes.HasPrefix(bytes.TrimLeft(start, "\ufeff \t\r\n"), []byte("<")):
		return errors.New("it is a web page, not an IDX file; the download failed, so fetch it again")
	case start[0] != 0 || start[1] != 0 || start[3] == 0:
		return fmt.Errorf("it is not an IDX file, as it starts with %q; fetch it again, and unpack any archive", start)
	case start[2] != unsignedByte:
		return fmt.Errorf("its elements have IDX type 0x%02x; save them as unsigned bytes (type 0x08)", start[2])
	}
	return nil
}

// readShape reads a header whose magic number is known to be good.
func readShape(r io.Reader) (shape []int, size int, err error) {
	var magic [4]byte
	if _, err := io.ReadFull(r, magic[:]); err != nil {
		return nil, 0, damaged(err)
	}
	dims := make([]uint32, magic[3])
	if err := binary.Read(r, binary.BigEndian, dims); err != nil {
		return nil, 0, damaged(err)
	}
	size = 1
	for _, n := range dims {
		if n > MaxBytes || int64(size)*int64(n) > MaxBytes {
			return nil, 0, fmt.Errorf("its header claims shape %v, over the limit of %s; fetch it again, or use a smaller set",
				dims, humanize.IBytes(MaxBytes))
		}
		shape, size = append(shape, int(n)), size*int(n)
	}
	return shape, size, nil
}

// checkLength reads at most one byte too many, so an endless gzip stream costs no more than an honest one.
func checkLength(elements io.Reader, shape []int, size int) error {
	n, err := io.Copy(io.Discard, io.LimitReader(elements, int64(size)+1))
	switch {
	case err != nil:
		return damaged(err)
	case n < int64(size):
		return fmt.Errorf("it is truncated: its header claims %d bytes (shape %v) and it holds %d; fetch it again", size, shape, n)
	case n > int64(size):
		return fmt.Errorf("it has trailing data after the %d bytes (shape %v) that its header claims; fetch it again", size, shape)
	}
	return nil
}

func damaged(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it is truncated; fetch it again")
	}
	return fmt.Errorf("it is damaged (%w); fetch it again", err)
}
