package parquet

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const lz4Raw compress.Compression = 7 // which this version of Arrow has no name for

var (
	codecs = []compress.Compression{compress.Codecs.Snappy, compress.Codecs.Gzip, compress.Codecs.Brotli, compress.Codecs.Zstd, lz4Raw}

	errPageSize = Damaged("a page's size is not the one in its header")
)

// decompressCost returns the most heap that decompress takes.
func decompressCost(codec compress.Compression, size int) int64 {
	const brotliWindow = 16 << 20 // at most. It doubles as it fills
	switch codec {
	case compress.Codecs.Uncompressed:
		return 0
	case compress.Codecs.Brotli:
		return int64(size + min(3*size, brotliWindow*3/2))
	default:
		return int64(size)
	}
}

// decompress returns exactly size bytes.
func decompress(codec compress.Compression, src []byte, size int) (cursor, error) {
	if codec == compress.Codecs.Uncompressed {
		if len(src) != size {
			return nil, errPageSize
		}
		return src, nil
	}
	if !slices.Contains(codecs, codec) {
		return nil, fmt.Errorf("the compression %v is not supported: write the file with Snappy or Zstandard", codec)
	}
	if size == 0 {
		return nil, nil
	}
	dst := make([]byte, size)
	return dst, recovering(func() error {
		n, err := fill(codec, dst, src)
		switch {
		case err != nil:
			return Damaged("decompressing a page: %w", err)
		case n != size:
			return errPageSize
		}
		return nil
	})
}

// fill returns the number of bytes that src decompresses to, and never makes room for more than dst has.
func fill(codec compress.Compression, dst, src []byte) (int, error) {
	arrow, _ := compress.GetCodec(codec) // It lacks only LZ4.
	switch codec {
	case lz4Raw:
		return lz4.UncompressBlock(src, dst)
	case compress.Codecs.Zstd: // Arrow's decoder has no limit.
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return 0, err
		}
		defer decoder.Close()
		out, err := decoder.DecodeAll(src, dst[:0])
		return copy(dst, out), err
	case compress.Codecs.Snappy: // A block starts with its decompressed size.
		if n, _ := binary.Uvarint(src); n != uint64(len(dst)) {
			return 0, nil
		}
		return len(arrow.Decode(dst, src)), nil
	}
	r := arrow.NewReader(bytes.NewReader(src))
	n, err := io.ReadFull(r, dst)
	if err != nil {
		return n, err
	}
	extra, err := io.Copy(io.Discard, io.LimitReader(r, 1)) // At its end, a stream checks its own checksum.
	return n + int(extra), err
}
