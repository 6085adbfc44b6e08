package parquet

import (
	"bufio"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"

	"github.com/apache/thrift/lib/go/thrift"
	"github.com/zeroshard/zeroshard/internal/corpus/room"
)

const (
	maxFooterBytes = 16 << 20
	maxSchemaNodes = 4096 // columns, and the groups that hold them
	maxSchemaDepth = 64
	footerCost     = 12 // the heap that Arrow takes for each byte
)

// checkFooter refuses a footer that Arrow would need much memory to decode.
func checkFooter(source *io.SectionReader, claim *room.Claim) error {
	var tail [8]byte // the footer's length, and the format's mark
	end := source.Size() - int64(len(tail))
	if _, err := source.ReadAt(tail[:], end); err != nil && !errors.Is(err, io.EOF) {
		return err
	}
	size := int64(binary.LittleEndian.Uint32(tail[:]))
	switch mark := string(tail[4:]); {
	case mark == "PARE":
		return errors.New("the Parquet file is encrypted: decrypt it first")
	case mark != "PAR1":
		return errors.New("the file does not end as Parquet does: is it cut short, or a Git LFS pointer?")
	case size > end:
		return Damaged("its footer is longer than the file")
	case size > maxFooterBytes:
		return fmt.Errorf("the Parquet footer takes more than %d MiB: write the data as several files", maxFooterBytes>>20)
	}
	if err := claim.Resize("the Parquet footer", footerCost*size); err != nil {
		return err
	}
	p := newProtocol(bufio.NewReader(io.NewSectionReader(source, end-size, size)))
	err := eachField(p, func(id int16, kind thrift.TType) error {
		const schemaField = 2
		if id == schemaField && kind == thrift.LIST {
			return checkSchema(p)
		}
		return p.Skip(context.Background(), kind)
	})
	if err != nil && !errors.Is(err, errLargeSchema) {
		return Damaged("its footer: %w", err)
	}
	return err
}

var errLargeSchema = fmt.Errorf("the Parquet schema has more than %d columns or %d levels: keep just the columns to train on", maxSchemaNodes, maxSchemaDepth)

// checkSchema reads the schema's tree, which is listed depth first, each node with its number of children.
func checkSchema(p thrift.TProtocol) error {
	_, nodes, err := p.ReadListBegin(context.Background())
	if err != nil {
		return err
	}
	if nodes > maxSchemaNodes {
		return errLargeSchema
	}
	var awaited []int // the children yet to come of each open group
	for range nodes {
		node, err := readRecord(p, 0)
		if err != nil {
			return err
		}
		const childrenField = 5
		children := node.int(childrenField)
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
