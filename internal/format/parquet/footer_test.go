package parquet

import (
	"bytes"
	"encoding/binary"
	"testing"

	arrow "github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/metadata"
	"github.com/apache/arrow/go/v15/parquet/schema"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

// withTypes returns a file with no rows, in which the columns on both sides of the text have a LogicalType, in Thrift.
func withTypes(t *testing.T, logical string) []byte {
	t.Helper()
	column := func(name string, logical schema.LogicalType) schema.Node {
		return schema.Must(schema.NewPrimitiveNodeLogical(name, arrow.Repetitions.Optional, logical, arrow.Types.ByteArray, -1, -1))
	}
	columns := schema.FieldList{column("a", schema.BSONLogicalType{}), column("text", schema.StringLogicalType{}), column("z", schema.BSONLogicalType{})}
	root := schema.MustGroup(schema.NewGroupNode("root", arrow.Repetitions.Required, columns, -1))
	meta, err := metadata.NewFileMetadataBuilder(schema.NewSchema(root), arrow.NewWriterProperties(), nil).Finish()
	require.NoError(t, err)
	footer, err := meta.Serialize(t.Context())
	require.NoError(t, err)

	bson := []byte("\xdc\x00\x00")
	require.Equal(t, 2, bytes.Count(footer, bson))
	footer = bytes.ReplaceAll(footer, bson, []byte(logical))
	return append(binary.LittleEndian.AppendUint32(append([]byte("PAR1"), footer...), uint32(len(footer))), "PAR1"...)
}

func TestColumnsOfNewerTypesAreNoDamage(t *testing.T) {
	for name, logical := range map[string]string{
		"variant":                 "\x0c\x20\x13\x01\x00\x00",
		"geometry":                "\x0c\x22\x18\x03crs\x00\x00",
		"one yet to come":         "\x0c\x50\x00\x00",
		"time in an unknown unit": "\x7c\x11\x1c\x4c\x00\x00\x00\x00",
	} {
		t.Run(name, func(t *testing.T) {
			data := withTypes(t, logical)
			file, err := Open(bytes.NewReader(data), int64(len(data)), new(memlimit.Limit))
			require.NoError(t, err)
			defer file.Release()
			require.Equal(t, 3, file.Schema.NumColumns())
			assert.Equal(t, schema.StringLogicalType{}, file.Schema.Column(1).LogicalType())
			assert.Equal(t, "z", file.Schema.Column(2).Name())
		})
	}
}
