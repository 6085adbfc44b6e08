package parquet

import (
	"context"
	"errors"
	"io"

	"github.com/apache/thrift/lib/go/thrift"
)

// A record is a Thrift struct's fields by number, as parquet.thrift gives them. It keeps 32-bit integers, booleans
// and, down to a given depth, structs. Arrow's own types for these are internal to it.
type record map[int16]any

func (r record) int(id int16) int {
	n, _ := r[id].(int32)
	return int(n)
}

func (r record) record(id int16) record {
	inner, _ := r[id].(record)
	return inner
}

func newProtocol(r io.Reader) thrift.TProtocol {
	// Unlike the transport's constructor, this adds no buffer, and so reads no further than the struct's end.
	return thrift.NewTCompactProtocolConf(&thrift.StreamTransport{Reader: r}, &thrift.TConfiguration{})
}

// eachField reads a struct. The function must read or skip the value of each field.
func eachField(p thrift.TProtocol, value func(id int16, kind thrift.TType) error) error {
	ctx := context.Background()
	if _, err := p.ReadStructBegin(ctx); err != nil {
		return err
	}
	const maxFields = 64
	for range maxFields {
		_, kind, id, err := p.ReadFieldBegin(ctx)
		if err != nil {
			return err
		}
		if kind == thrift.STOP {
			return p.ReadStructEnd(ctx)
		}
		if err := value(id, kind); err != nil {
			return err
		}
	}
	return errors.New("too many fields")
}

func readRecord(p thrift.TProtocol, depth int) (record, error) {
	ctx, r := context.Background(), record{}
	return r, eachField(p, func(id int16, kind thrift.TType) (err error) {
		switch {
		case kind == thrift.I32:
			r[id], err = p.ReadI32(ctx)
		case kind == thrift.BOOL:
			r[id], err = p.ReadBool(ctx)
		case kind == thrift.STRUCT && depth > 0:
			r[id], err = readRecord(p, depth-1)
		default:
			err = p.Skip(ctx, kind)
		}
		return err
	})
}
