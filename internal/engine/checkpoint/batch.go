package checkpoint

import (
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"
)

// arrowAlign is what Arrow pads each buffer of a batch to.
const arrowAlign = 8

// endOfStream belongs before a file's footer, but Arrow's Go writer leaves it out.
var endOfStream = []byte{0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0}

// newSchema names the save and the rank, so that no two files have the same tail.
func newSchema(save, rank int) *arrow.Schema {
	metadata := arrow.NewMetadata(
		[]string{"format", "version", "save", "rank"},
		[]string{formatName, strconv.Itoa(version), strconv.Itoa(save), strconv.Itoa(rank)})
	return arrow.NewSchema([]arrow.Field{
		{Name: "parameter", Type: arrow.BinaryTypes.String, Nullable: true},
		{Name: "plane", Type: arrow.BinaryTypes.String},
		{Name: "dtype", Type: arrow.BinaryTypes.String},
		{Name: "offset", Type: arrow.PrimitiveTypes.Int64},
		{Name: "data", Type: arrow.BinaryTypes.Binary}, // last, so that a message ends with it
	}, &metadata)
}

// A row is all that one batch holds.
type row struct {
	parameter    *string // nil for the caller's state and the index
	plane, dtype string
	offset       int
	data         []byte
}

// batch views the row's data without copying it. All else is on the Go heap, so nothing needs releasing.
func (r row) batch(schema *arrow.Schema) arrow.Record {
	text := arrow.BinaryTypes.String
	var parameter arrow.Array
	if r.parameter == nil {
		parameter = array.MakeArrayOfNull(memory.NewGoAllocator(), text, 1)
	} else {
		parameter = bytesCell(text, []byte(*r.parameter))
	}
	return array.NewRecord(schema, []arrow.Array{
		parameter,
		bytesCell(text, []byte(r.plane)),
		bytesCell(text, []byte(r.dtype)),
		cell(arrow.PrimitiveTypes.Int64, arrow.Int64Traits.CastToBytes([]int64{int64(r.offset)})),
		bytesCell(arrow.BinaryTypes.Binary, r.data),
	}, 1)
}

func bytesCell(t arrow.DataType, value []byte) arrow.Array {
	return cell(t, arrow.Int32Traits.CastToBytes([]int32{0, int32(len(value))}), value)
}

func cell(t arrow.DataType, contents ...[]byte) arrow.Array {
	buffers := []*memory.Buffer{nil} // no bitmap of nulls
	for _, c := range contents {
		buffers = append(buffers, memory.NewBufferBytes(c))
	}
	return array.MakeFromData(array.NewData(t, 1, buffers, nil, 0, 0))
}
