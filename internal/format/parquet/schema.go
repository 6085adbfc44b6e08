package parquet

import (
	"bytes"
	"context"
	"fmt"

	"github.com/apache/thrift/lib/go/thrift"
)

const (
	maxSchemaNodes = 4096 // columns, and the groups that hold them
	maxSchemaDepth = 64
)

// A footerReader looks a footer over before Arrow does.
type footerReader struct {
	thrift.TProtocol
	bytes    *bytes.Reader
	newTypes []span // the headers of the fields that hold a logical type which Arrow does not know
}

func newFooterReader(footer []byte) *footerReader {
	r := bytes.NewReader(footer)
	return &footerReader{TProtocol: newProtocol(r), bytes: r}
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
