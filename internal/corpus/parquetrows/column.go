package parquetrows

import (
	"bufio"
	"fmt"
	"io"

	"github.com/apache/arrow/go/v15/parquet/compress"
	"github.com/apache/arrow/go/v15/parquet/metadata"
	"github.com/apache/arrow/go/v15/parquet/schema"
	"github.com/zeroshard/zeroshard/internal/corpus/room"
)

// A column yields the entries of one leaf of the schema, in one row group. An entry has a repetition level, which is 0
// where a row begins, and a definition level, which is at its highest where there is a value.
type column struct {
	index  int
	layout *schema.Column
	role
	pageClaim, dictionaryClaim room.Claim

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

func (c *column) begin(source *io.SectionReader, chunk *metadata.ColumnChunkMetaData) {
	start := chunk.DataPageOffset()
	if offset := chunk.DictionaryPageOffset(); offset > 0 { // some writers put 0 for none
		start = min(start, offset)
	}
	in := bufio.NewReader(io.NewSectionReader(source, start, source.Size()-start))
	c.release()
	c.in, c.codec, c.unread, c.ahead = in, chunk.Compression(), chunk.NumValues(), false
}

func (c *column) release() {
	c.dropPage()
	c.dropDictionary()
}

func (c *column) dropPage() {
	c.page = page{}
	c.pageClaim.Release()
}

func (c *column) dropDictionary() {
	c.dictionary = nil
	c.dictionaryClaim.Release()
}

func (c *column) unfinished() bool { return c.ahead || c.page.left > 0 || c.unread > 0 }

// look reads the next entry's repetition level, if it has not yet.
func (c *column) look() {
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

// continuesRow reports whether to take another entry for the row in hand. That is also how an error gets out.
func (c *column) continuesRow() bool {
	if c.layout.MaxRepetitionLevel() == 0 || !c.unfinished() {
		return false
	}
	c.look()
	return c.err != nil || c.repetition > 0
}

// take returns the next entry. Only a column of strings gives its values.
func (c *column) take() (value []byte, present bool, err error) {
	c.look()
	c.ahead = false
	definition := 0
	if c.err == nil {
		definition, c.err = c.page.definitions.next()
	}
	if c.err == nil && definition >= c.filled && c.holdsStrings() {
		value, c.err = c.page.values()
	}
	if c.err != nil {
		return nil, false, fmt.Errorf("column %q: %w", c.layout.Path(), c.err)
	}
	return value, definition >= c.filled, nil
}
