package parquet

import (
	"encoding/binary"
	"fmt"

	"github.com/apache/arrow/go/v15/parquet"
)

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
