package parquet

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math"
	"math/bits"

	"github.com/apache/arrow/go/v15/parquet"
)

const maxWidth = 32 // bits

var integerWidths = map[parquet.Type]int{parquet.Types.Int32: 4, parquet.Types.Int64: 8}

// Integer returns the number that a value of an INT32 or INT64 column stands for.
func Integer(value []byte) int64 {
	if len(value) == 4 {
		return int64(int32(binary.LittleEndian.Uint32(value)))
	}
	return int64(binary.LittleEndian.Uint64(value))
}

// A decoder returns a page's next string or little-endian integer, which is good until the next call.
type decoder func() ([]byte, error)

func newDecoder(encoding parquet.Encoding, width int, data cursor, dictionary [][]byte) (decoder, error) {
	switch {
	case encoding == parquet.Encodings.Plain, len(data) == 0: // or a page of nulls
		return func() ([]byte, error) { return data.plain(width) }, nil
	case encoding == parquet.Encodings.PlainDict, encoding == parquet.Encodings.RLEDict:
		return lookUp(runs{width: int(data[0]), data: data[1:]}, dictionary), nil
	case encoding == parquet.Encodings.DeltaLengthByteArray && width == 0:
		return lengthsFirst(data)
	case encoding == parquet.Encodings.DeltaByteArray && width == 0:
		return sharedPrefixes(data)
	case encoding == parquet.Encodings.DeltaBinaryPacked && width > 0:
		return differences(data, width)
	default:
		return nil, unsupported(encoding)
	}
}

func unsupported(encoding parquet.Encoding) error {
	return fmt.Errorf("the encoding %v is not supported: write the file again with pyarrow", encoding)
}

func lookUp(indices runs, dictionary [][]byte) decoder {
	return func() ([]byte, error) {
		i, err := indices.next()
		if err != nil {
			return nil, err
		}
		if i >= len(dictionary) {
			return nil, Damaged("a dictionary of %d strings has none at %d", len(dictionary), i)
		}
		return dictionary[i], nil
	}
}

// differences decodes integers that are each stored as a step from the one before.
func differences(data cursor, width int) (decoder, error) {
	numbers, err := deltas[int64](&data)
	value := make([]byte, 8)
	return func() ([]byte, error) {
		if len(numbers) == 0 {
			return nil, errShortPage
		}
		binary.LittleEndian.PutUint64(value, uint64(numbers[0]))
		numbers = numbers[1:]
		return value[:width], nil
	}, err
}

// lengthsFirst decodes a list of lengths, followed by the strings end to end.
func lengthsFirst(data cursor) (decoder, error) {
	lengths, err := deltas[int32](&data)
	return func() ([]byte, error) {
		if len(lengths) == 0 {
			return nil, errShortPage
		}
		length := lengths[0]
		lengths = lengths[1:]
		return data.bytes(int(length))
	}, err
}

// sharedPrefixes decodes how much each string has in common with the one before, followed by the rest of each.
func sharedPrefixes(data cursor) (decoder, error) {
	shared, err := deltas[int32](&data)
	if err != nil {
		return nil, err
	}
	rests, err := lengthsFirst(data)
	var last []byte
	return func() ([]byte, error) {
		if len(shared) == 0 || shared[0] < 0 || int(shared[0]) > len(last) {
			return nil, errShortPage
		}
		rest, err := rests()
		last, shared = append(last[:shared[0]], rest...), shared[1:]
		return last, err
	}, err
}

var (
	errShortPage  = Damaged("a page holds less than it claims")
	errLargeTable = fmt.Errorf("a page lists more than %d strings: write the file with smaller row groups", maxTable)
)

// A cursor is the unread part of a page.
type cursor []byte

func (c *cursor) bytes(n int) (taken []byte, err error) {
	if n < 0 || n > len(*c) {
		return nil, errShortPage
	}
	taken, *c = (*c)[:n], (*c)[n:]
	return taken, nil
}

// sized reads bytes that follow their number.
func (c *cursor) sized() ([]byte, error) {
	size, err := c.bytes(4)
	if err != nil {
		return nil, err
	}
	return c.bytes(int(binary.LittleEndian.Uint32(size)))
}

// plain reads an integer of so many bytes, or for a width of 0, a string.
func (c *cursor) plain(width int) ([]byte, error) {
	if width == 0 {
		return c.sized()
	}
	return c.bytes(width)
}

func (c *cursor) varint() (int, error) {
	value, n := binary.Uvarint(*c)
	if n <= 0 || value > math.MaxInt64>>8 { // so that it can be multiplied by a width
		return 0, errShortPage
	}
	*c = (*c)[n:]
	return int(value), nil
}

func (c *cursor) zigzag() (int, error) {
	n, err := c.varint()
	return n>>1 ^ -(n & 1), err
}

// unpack returns the ith number of a given width, where bits are counted from the lowest.
func unpack(data []byte, i, width int) (int, error) {
	if width > maxWidth || (i+1)*width > 8*len(data) {
		return 0, errShortPage
	}
	var word [8]byte
	copy(word[:], data[i*width/8:])
	return int(binary.LittleEndian.Uint64(word[:]) >> (i * width % 8) & (1<<width - 1)), nil
}

// runs decodes numbers that come in runs: one number repeated, or several packed in groups of eight.
type runs struct {
	data  cursor
	width int

	run            []byte
	left, at, step int // step is 0 in a run that repeats
}

func newLevels(data []byte, highest int16) runs {
	return runs{data: data, width: bits.Len(uint(highest))}
}

func (r *runs) next() (int, error) {
	if r.width == 0 {
		return 0, nil
	}
	for r.left == 0 {
		head, err := r.data.varint()
		if err != nil {
			return 0, err
		}
		r.left, r.at, r.step = head>>1, 0, head&1
		size := (r.width + 7) / 8
		if r.step == 1 {
			size, r.left = r.left*r.width, r.left*8
		}
		size = min(size, len(r.data)) // writers may leave out the padding of the last group
		r.run, r.data = r.data[:size], r.data[size:]
	}
	value, err := unpack(r.run, r.at, r.width)
	r.left, r.at = r.left-1, r.at+r.step
	return value, err
}

// deltas reads a list stored as its first number and then blocks of differences. A block has its least difference,
// a width for each of its parts, and the parts, which hold what each difference has over the least.
func deltas[T int32 | int64](c *cursor) ([]T, error) {
	perBlock, err1 := c.varint()
	parts, err2 := c.varint()
	count, err3 := c.varint()
	last, err4 := c.zigzag()
	if cmp.Or(err1, err2, err3, err4) != nil || parts == 0 || perBlock < parts {
		return nil, errShortPage
	}
	if count > maxTable {
		return nil, errLargeTable
	}
	list, perPart := append(make([]T, 0, count), T(last)), perBlock/parts
	for len(list) < count {
		least, err1 := c.zigzag()
		widths, err2 := c.bytes(parts)
		if err := cmp.Or(err1, err2); err != nil {
			return nil, err
		}
		for _, width := range widths[:min(parts, (count-len(list)+perPart-1)/perPart)] {
			packed, err := c.bytes(perPart * int(width) / 8)
			for i := 0; i < perPart && len(list) < count && err == nil; i++ {
				var over int
				over, err = unpack(packed, i, int(width))
				last += least + over
				list = append(list, T(last))
			}
			if err != nil {
				return nil, err
			}
		}
	}
	return list[:count], nil
}
