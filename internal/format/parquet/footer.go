package parquet

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/thrift/lib/go/thrift"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

const (
	tailBytes      = 8 // the footer's length, and the format's mark
	maxFooterBytes = 16 << 20
	footerCost     = 12 // the heap that Arrow takes for each byte
)

// readFooter returns the footer as Arrow should see it. It refuses one that Arrow would need much memory to decode.
func readFooter(source *io.SectionReader, claim *memlimit.Claim) ([]byte, error) {
	size, err := footerSize(source)
	if err != nil {
		return nil, err
	}
	if err := claim.Resize("the Parquet footer", footerCost*size); err != nil {
		return nil, err
	}
	footer := make([]byte, size)
	if _, err := source.ReadAt(footer, source.Size()-tailBytes-size); err != nil {
		return nil, err
	}
	r := newFooterReader(footer)
	err = eachField(r, func(id int16, kind thrift.TType) error {
		const schemaField = 2
		if id == schemaField && kind == thrift.LIST {
			return r.checkSchema()
		}
		return r.Skip(context.Background(), kind)
	})
	switch {
	case errors.Is(err, errLargeSchema):
		return nil, err
	case err != nil:
		return nil, Damaged("its footer: %w", err)
	}
	return hideFields(footer, r.newTypes), nil
}

func footerSize(source *io.SectionReader) (int64, error) {
	var tail [tailBytes]byte
	end := source.Size() - tailBytes
	if _, err := source.ReadAt(tail[:], end); err != nil && !errors.Is(err, io.EOF) {
		return 0, err
	}
	size := int64(binary.LittleEndian.Uint32(tail[:]))
	switch mark := string(tail[4:]); {
	case mark == "PARE":
		return 0, errors.New("the Parquet file is encrypted: decrypt it first")
	case mark != "PAR1":
		return 0, errors.New("the file does not end as Parquet does: is it cut short, or a Git LFS pointer?")
	case size > end:
		return 0, Damaged("its footer is longer than the file")
	case size > maxFooterBytes:
		return 0, fmt.Errorf("the Parquet footer takes more than %d MiB: write the data as several files", maxFooterBytes>>20)
	}
	return size, nil
}
