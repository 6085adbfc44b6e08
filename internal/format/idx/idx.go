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

	"github.com/zeroshard/zeroshard/internal/format/plaintext"
)

// MaxBytes is the most that an array may hold: over a hundred times the largest split of EMNIST.
const MaxBytes = 64 << 30

const unsignedByte = 0x08

// An Array holds bytes in row-major order.
type Array struct {
	Shape []int
	Data  []byte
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

// A Reader gives the elements of a file in order. Its header is only a claim until Finish has succeeded.
type Reader struct {
	Shape []int
	Size  int // the number of elements

	in   *bufio.Reader
	done int
}

// NewReader reads the header of a file, gzipped or not whatever its name says.
func NewReader(file io.Reader) (*Reader, error) {
	in := bufio.NewReaderSize(file, 64<<10)
	if start, _ := in.Peek(2); string(start) == "\x1f\x8b" {
		unzipped, err := gzip.NewReader(in)
		if err != nil {
			return nil, damaged(err)
		}
		in = bufio.NewReader(unzipped)
	}
	if err := checkMagic(in); err != nil {
		return nil, err
	}
	var magic [4]byte
	_, _ = io.ReadFull(in, magic[:]) // It has been peeked at.
	dims := make([]uint32, magic[3])
	if err := binary.Read(in, binary.BigEndian, dims); err != nil {
		return nil, damaged(err)
	}
	r := &Reader{Size: 1, in: in}
	for _, n := range dims {
		if n > 0 && r.Size > MaxBytes/int(n) {
			return nil, fmt.Errorf("its header claims shape %v, over the limit of %d GiB; fetch it again, or use a smaller set",
				dims, MaxBytes>>30)
		}
		r.Shape, r.Size = append(r.Shape, int(n)), r.Size*int(n)
	}
	return r, nil
}

// Fill reads the next len(dst) elements, which the header must have promised.
func (r *Reader) Fill(dst []byte) error {
	for len(dst) > 0 {
		n, err := r.in.Read(dst)
		if r.done, dst = r.done+n, dst[n:]; errors.Is(err, io.EOF) {
			return r.checkLength()
		} else if err != nil {
			return damaged(err)
		}
	}
	return nil
}

// Finish skips the remaining elements, and checks that the file ends with them. It reads at most one byte too many,
// so an endless gzip stream costs no more than an honest one.
func (r *Reader) Finish() error {
	n, err := io.Copy(io.Discard, io.LimitReader(r.in, int64(r.Size-r.done)+1))
	if err != nil {
		return damaged(err)
	}
	r.done += int(n)
	return r.checkLength()
}

func (r *Reader) checkLength() error {
	switch {
	case r.done < r.Size:
		return fmt.Errorf("it is truncated: its header claims %d bytes (shape %v) and it holds %d; fetch it again", r.Size, r.Shape, r.done)
	case r.done > r.Size:
		return fmt.Errorf("it has trailing data after the %d bytes (shape %v) that its header claims; fetch it again", r.Size, r.Shape)
	}
	return nil
}

func checkMagic(r *bufio.Reader) error {
	start, err := r.Peek(16)
	switch {
	case len(start) < 4:
		return damaged(err)
	case bytes.HasPrefix(plaintext.Trim(start), []byte("<")):
		return errors.New("it is a web page, not an IDX file; the download failed, so fetch it again")
	case start[0] != 0 || start[1] != 0 || start[3] == 0:
		return fmt.Errorf("it is not an IDX file, as it starts with %q; fetch it again, and unpack any archive", start)
	case start[2] != unsignedByte:
		return fmt.Errorf("its elements have IDX type 0x%02x; save them as unsigned bytes (type 0x08)", start[2])
	}
	return nil
}

func damaged(err error) error {
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		return errors.New("it is truncated; fetch it again")
	}
	return fmt.Errorf("it is damaged (%w); fetch it again", err)
}
