package parquet

import (
	"bytes"
	"compress/gzip"
	"errors"
	"fmt"
	"io"

	"github.com/andybalholm/brotli"
	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/golang/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

const lz4Raw compress.Compression = 7 // which this version of Arrow has no name for

// A codec returns the number of bytes that it put in dst, and never makes room for more.
var codecs = map[compress.Compression]func(dst, src []byte) (int, error){
	compress.Codecs.Brotli: func(dst, src []byte) (int, error) { return fill(dst, brotli.NewReader(bytes.NewReader(src))) },
	lz4Raw:                 func(dst, src []byte) (int, error) { return lz4.UncompressBlock(src, dst) },
	compress.Codecs.Gzip: func(dst, src []byte) (int, error) {
		r, err := gzip.NewReader(bytes.NewReader(src))
		if err != nil {
			return 0, err
		}
		return fill(dst, r)
	},
	compress.Codecs.Snappy: func(dst, src []byte) (int, error) {
		if n, err := snappy.DecodedLen(src); err != nil || n != len(dst) {
			return n, err
		}
		out, err := snappy.Decode(dst, src)
		return len(out), err
	},
	compress.Codecs.Zstd: func(dst, src []byte) (int, error) {
		decoder, err := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		if err != nil {
			return 0, err
		}
		defer decoder.Close()
		out, err := decoder.DecodeAll(src, dst[:0])
		return copy(dst, out), err
	},
}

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
			return nil, Damaged("a page's size is not the one in its header")
		}
		return src, nil
	}
	decode, ok := codecs[codec]
	if !ok {
		return nil, fmt.Errorf("the compression %v is not supported: write the file with Snappy or Zstandard", codec)
	}
	if size == 0 {
		return nil, nil
	}
	dst := make([]byte, size)
	n, err := decode(dst, src)
	if err == nil && n != size {
		err = errors.New("its size is not the one in its header")
	}
	if err != nil {
		return nil, Damaged("decompressing a page: %w", err)
	}
	return dst, nil
}

// fill reads r to its end, where a format checks its own checksum.
func fill(dst []byte, r io.Reader) (int, error) {
	n, err := io.ReadFull(r, dst)
	if err != nil {
		return n, err
	}
	extra, err := io.Copy(io.Discard, io.LimitReader(r, 1))
	return n + int(extra), err
}
