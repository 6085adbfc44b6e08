package parquetrows

import (
	"fmt"

	"github.com/apache/arrow/go/v15/parquet"
)

// A decoder returns a page's next string, which is good until the next call.
type decoder func() ([]byte, error)

func newDecoder(encoding parquet.Encoding, data cursor, dictionary [][]byte) (decoder, error) {
	if len(data) == 0 { // a page of nulls
		return data.sized, nil
	}
	switch encoding {
	case parquet.Encodings.Plain:
		return data.sized, nil
	case parquet.Encodings.PlainDict, parquet.Encodings.RLEDict:
		return lookUp(runs{width: int(data[0]), data: data[1:]}, dictionary), nil
	case parquet.Encodings.DeltaLengthByteArray:
		return lengthsFirst(data)
	case parquet.Encodings.DeltaByteArray:
		return sharedPrefixes(data)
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
			return nil, damaged("a dictionary of %d strings has none at %d", len(dictionary), i)
		}
		return dictionary[i], nil
	}
}

// lengthsFirst decodes a list of lengths, followed by the strings end to end.
func lengthsFirst(data cursor) (decoder, error) {
	lengths, err := data.deltas()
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
	shared, err := data.deltas()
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
