package chunk

import (
	"cmp"
	"context"
	"fmt"
	"hash/crc32"
	"io"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A Source is where a frozen tensor's weights already lie, such as part of a model's file.
type Source struct {
	// Name, such as the file's path, appears in errors and in checkpoints.
	Name string
	// DType is that of the values: float32, bfloat16 or float16. They are little-endian, in row-major order.
	DType device.DType
	// Data is read from several goroutines, for as long as the engine is open, and must not change meanwhile.
	Data io.ReaderAt
}

const checksumPiece = 256 << 10

var castagnoli = crc32.MakeTable(crc32.Castagnoli)

// Read fills dst, which is on the host and of a floating type, with the values from an element on.
func (s Source) Read(dst device.Buffer, offset int) error {
	if err := compute.ReadAt(dst, s.Data, s.DType, offset); err != nil {
		return fmt.Errorf("reading %s: %w", s.Name, err)
	}
	return nil
}

// Checksum returns the CRC-32C of the bytes of the first n values.
func (s Source) Checksum(ctx context.Context, n int) (sum uint32, err error) {
	staging := make([]byte, s.DType.Bytes(min(n, checksumPiece)))
	for lo := 0; lo < n && err == nil; lo += checksumPiece {
		piece := staging[:s.DType.Bytes(min(checksumPiece, n-lo))]
		err = cmp.Or(context.Cause(ctx), s.Read(device.Bytes(piece).As(s.DType), lo))
		sum = crc32.Update(sum, castagnoli, piece)
	}
	return sum, err
}

// sourceReader returns the function that reads a Sourced chunk's weights. It fails if they differ from those of its first call.
func (c *Chunk) sourceReader() func(page []byte) error {
	sums := map[*Fragment]uint32{}
	return func(page []byte) error {
		weights, filled := View{Span: c.Weights.Span, Buffer: device.Bytes(page).As(c.Precision)}, c.Weights.Span.Lo
		for _, f := range c.Fragments {
			held := f.Intersect(weights.Span)
			if held.Len() == 0 {
				continue
			}
			weights.Fill(Range{filled, held.Lo}, 0)
			if err := f.Source.Read(weights.At(held), f.Offset(held.Lo)); err != nil {
				return err
			}
			data, _ := weights.At(held).HostBytes()
			sum := crc32.Checksum(data, castagnoli)
			if first, known := sums[f]; known && sum != first {
				return fmt.Errorf("%s has changed while its weights were in use", f.Source.Name)
			}
			sums[f], filled = sum, held.Hi
		}
		weights.Fill(Range{filled, weights.Span.Hi}, 0)
		return nil
	}
}
