package checkpoint

import (
	"encoding/binary"
	"errors"
	"fmt"
	"strconv"

	"github.com/apache/arrow/go/v15/arrow"
	"github.com/apache/arrow/go/v15/arrow/array"
	"github.com/apache/arrow/go/v15/arrow/memory"

	"github.com/zeroshard/zeroshard/device"
)

// The caller's state is stored as two planes of bytes, of a parameter that is not in the manifest.
const (
	callers     = -1
	sharedPlane = 0
	ownPlane    = 1
)

var callersPlanes = []string{sharedPlane: "shared", ownPlane: "own"}

func (f File) callersBytes(plane int) int {
	return []int{sharedPlane: f.SharedBytes, ownPlane: f.OwnBytes}[plane]
}

// describe returns the names and the type of a span's plane.
func describe(params []Param, s Span) (parameter *string, plane string, t device.DType) {
	if s.Param == callers {
		return nil, callersPlanes[s.Plane], device.Byte
	}
	plane, t = params[s.Param].plane(s.Plane)
	return &params[s.Param].Name, plane, t
}

// A piece is a stored span.
type piece struct {
	Span
	rank       int
	start, end int64 // of its extent
	checksum   uint32
	dtype      device.DType
}

func (p piece) valueBytes() int64 { return int64(p.dtype.Bytes(p.Hi - p.Lo)) }
func (p piece) valuesAt() int64   { return p.end - roundUp(p.valueBytes(), arrowAlign) }

// An indexRow is a piece as an index has it. Its extent starts where the last row's ends.
type indexRow struct{ Param, Plane, Offset, Count, End, Checksum int64 }

const rowBytes = 6 * 8

func appendRow(index []byte, s Span, end int64, checksum uint32) []byte {
	index, _ = binary.Append(index, binary.LittleEndian, // It fails only for types of no fixed size.
		indexRow{int64(s.Param), int64(s.Plane), int64(s.Lo), int64(s.Hi - s.Lo), end, int64(checksum)})
	return index
}

// parseIndex calls visit for each piece of a rank's file, having checked that it lies within its plane and the file.
func (m Manifest) parseIndex(rank int, index []byte, visit func(piece)) error {
	file := m.Files[rank]
	var start int64
	for i := range file.Pieces {
		var r indexRow
		if _, err := binary.Decode(index[i*rowBytes:], binary.LittleEndian, &r); err != nil {
			return err
		}
		p := piece{Span: Span{int(r.Param), int(r.Plane), int(r.Offset), int(r.Offset + r.Count)}, rank: rank, start: start, end: r.End, checksum: uint32(r.Checksum)}
		if !areCounts(r.Plane, r.Offset, r.Count-1, r.End) || !m.holds(p) {
			return fmt.Errorf("row %d of its index is outside the parameters", i)
		}
		_, _, p.dtype = describe(m.Params, p.Span)
		if framing := p.valuesAt() - start; framing < 0 || framing > maxFraming || p.valueBytes() > maxPieceBytes ||
			p.end > file.TailAt || p.end%arrowAlign != 0 || p.Lo%p.dtype.Block() != 0 {
			return fmt.Errorf("row %d of its index has an impossible extent", i)
		}
		visit(p)
		start = p.end
	}
	if start != file.TailAt {
		return errors.New("its index leaves part of it out")
	}
	return nil
}

func (m Manifest) holds(p piece) bool {
	if p.Param == callers {
		return p.Plane < len(callersPlanes) && p.Hi <= m.Files[p.rank].callersBytes(p.Plane)
	}
	return checkSpan(m.Params, p.Span) == nil
}

// arrowAlign is what Arrow pads each buffer of a batch to.
const arrowAlign = 8

// endOfStream belongs before a file's footer, but Arrow's Go writer leaves it out.
var endOfStream = []byte{0xff, 0xff, 0xff, 0xff, 0, 0, 0, 0}

// newSchema names the save and the rank, so that no two files have the same tail.
func newSchema(save, rank int, params []Param) *arrow.Schema {
	metadata := arrow.NewMetadata(
		[]string{"format", "version", "save", "rank"},
		[]string{formatName, strconv.Itoa(Manifest{Params: params}.version()), strconv.Itoa(save), strconv.Itoa(rank)})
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
