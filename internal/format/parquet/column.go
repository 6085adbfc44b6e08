package parquet

import (
	"bufio"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/apache/arrow/go/v15/parquet/metadata"
	"github.com/apache/arrow/go/v15/parquet/schema"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

// A Column yields the entries of one leaf of the schema, in one row group. An entry has a repetition level, which is 0
// where a row begins, and a definition level, which is at its highest where there is a value.
type Column struct {
	Layout *schema.Column

	index                      int
	decoded                    bool
	width                      int // of an integer, in bytes; 0 for strings
	pageClaim, dictionaryClaim memlimit.Claim

	in         *bufio.Reader
	codec      compress.Compression
	unread     int64 // the entries in pages yet to come
	dictionary [][]byte
	page       page

	// Only the next entry's repetition level tells whether a list has ended, so it is read ahead.
	ahead      bool
	repetition int
	err        error
}

// Column returns a leaf of the schema, for [File.Rows]. Only strings and integers can be decoded. A column that is not
// decoded gives its levels alone.
func (f *File) Column(index int, decoded bool) *Column {
	leaf := f.Schema.Column(index)
	return &Column{
		Layout: leaf, index: index, decoded: decoded, width: integerWidths[leaf.PhysicalType()],
		pageClaim: f.memory.Claim(), dictionaryClaim: f.memory.Claim(),
	}
}

func (c *Column) begin(source *io.SectionReader, chunk *metadata.ColumnChunkMetaData) {
	start := chunk.DataPageOffset()
	if offset := chunk.DictionaryPageOffset(); offset > 0 { // some writers put 0 for none
		start = min(start, offset)
	}
	in := bufio.NewReader(io.NewSectionReader(source, start, source.Size()-start))
	c.release()
	c.in, c.codec, c.unread, c.ahead = in, chunk.Compression(), chunk.NumValues(), false
}

func (c *Column) release() {
	c.dropPage()
	c.dropDictionary()
}

func (c *Column) dropPage() {
	c.page = page{}
	c.pageClaim.Release()
}

func (c *Column) dropDictionary() {
	c.dictionary = nil
	c.dictionaryClaim.Release()
}

func (c *Column) unfinished() bool { return c.ahead || c.page.left > 0 || c.unread > 0 }

// look reads the next entry's repetition level, if it has not yet.
func (c *Column) look() {
	for c.err == nil && c.page.left == 0 && !c.ahead {
		c.dropPage() // so that its memory can serve the next
		c.err = c.readPage()
	}
	if c.err == nil && !c.ahead {
		c.page.left--
		c.ahead = true
		c.repetition, c.err = c.page.repetitions.next()
	}
}

// ContinuesRow reports whether to take another entry for the row in hand. That is also how an error gets out.
func (c *Column) ContinuesRow() bool {
	if c.Layout.MaxRepetitionLevel() == 0 || !c.unfinished() {
		return false
	}
	c.look()
	return c.err != nil || c.repetition > 0
}

// Take returns the next entry. Its value is empty unless it has one that is decoded, and is good until the next call.
func (c *Column) Take() (value []byte, definition int, err error) {
	c.look()
	c.ahead = false
	if c.err == nil {
		definition, c.err = c.page.definitions.next()
	}
	if c.err == nil && definition >= int(c.Layout.MaxDefinitionLevel()) && c.decoded {
		value, c.err = c.page.values()
	}
	if c.err != nil {
		return nil, 0, fmt.Errorf("column %q: %w", c.Layout.Path(), c.err)
	}
	return value, definition, nil
}
