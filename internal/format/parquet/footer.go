package parquet

import (
	"bytes"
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
	footerCost     = 12   // the heap that Arrow takes for each byte
	maxSchemaNodes = 4096 // columns, and the groups that hold them
	maxSchemaDepth = 64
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
	in := bytes.NewReader(footer)
	r := &footerReader{TProtocol: newProtocol(in), bytes: in}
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

// A footerReader looks a footer over before Arrow does.
type footerReader struct {
	thrift.TProtocol
	bytes    *bytes.Reader
	newTypes []span // the headers of the fields that hold a logical type which Arrow does not know
}

func (r *footerReader) offset() int { return int(r.bytes.Size()) - r.bytes.Len() }

var errLargeSchema = fmt.Errorf("the Parquet schema has more than %d columns or %d levels: keep just the columns to train on", maxSchemaNodes, maxSchemaDepth)

// checkSchema reads the schema's tree, which is listed depth first, each node with its number of children.
func (r *footerReader) checkSchema() error {
	_, nodes, err := r.ReadListBegin(context.Background())
	if err != nil {
		return err
	}
	if nodes > maxSchemaNodes {
		return errLargeSchema
	}
	var awaited []int // the children yet to come of each open group
	for range nodes {
		children, err := r.readNode()
		if err != nil {
			return err
		}
		if children < 0 || children >= nodes {
			return fmt.Errorf("a group claims %d of %d columns", children, nodes)
		}
		if awaited = append(awaited, children); len(awaited) > maxSchemaDepth {
			return errLargeSchema
		}
		for len(awaited) > 0 && awaited[len(awaited)-1] == 0 {
			if awaited = awaited[:len(awaited)-1]; len(awaited) > 0 {
				awaited[len(awaited)-1]--
			}
		}
	}
	return nil
}

// readNode reads a SchemaElement.
func (r *footerReader) readNode() (children int, _ error) {
	const childrenField, logicalTypeField = 5, 10
	ctx, start := context.Background(), r.offset()
	err := eachField(r, func(id int16, kind thrift.TType) error {
		header := span{start, r.offset()}
		defer func() { start = r.offset() }()
		switch {
		case id == childrenField && kind == thrift.I32:
			n, err := r.ReadI32(ctx)
			children = int(n)
			return err
		case id == logicalTypeField && kind == thrift.STRUCT:
			logical, err := readRecord(r, 3)
			if !arrowKnows(logical) {
				r.newTypes = append(r.newTypes, header)
			}
			return err
		}
		return r.Skip(ctx, kind)
	})
	return children, err
}

// arrowKnows reports whether Arrow can decode a LogicalType. It panics at any other, though the format adds to them, as
// it has geometry and variants, and a column can be read by its physical type without one.
func arrowKnows(logical record) bool {
	const timeOfDay, timestamp, reserved, float16 = 7, 8, 9, 15
	const unitField, millis, micros, nanos = 2, 1, 2, 3
	for id := range logical { // A union has one field.
		if unit := logical.record(id).record(unitField); id == timeOfDay || id == timestamp {
			return unit[millis] != nil || unit[micros] != nil || unit[nanos] != nil
		}
		return id >= 1 && id <= float16 && id != reserved
	}
	return false
}

// A span is a range of bytes.
type span struct{ lo, hi int }

// hideFields gives the fields with some headers, which hold structs, a number that no reader knows, so that all skip them.
func hideFields(message []byte, headers []span) []byte {
	if len(headers) == 0 {
		return message
	}
	const unknown = 63
	hidden, copied := make([]byte, 0, len(message)+len(headers)), 0
	for _, header := range headers {
		hidden = append(append(hidden, message[copied:header.lo]...), thrift.COMPACT_STRUCT, unknown<<1) // in zigzag coding
		copied = header.hi
	}
	return append(hidden, message[copied:]...)
}
