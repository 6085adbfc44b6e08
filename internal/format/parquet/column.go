package parquet

import (
	"bufio"
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/parquet"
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
	c.page, c.dictionary = page{}, nil
	c.pageClaim.Release()
	c.dictionaryClaim.Release()
}

func (c *Column) unfinished() bool { return c.ahead || c.page.left > 0 || c.unread > 0 }

// look reads the next entry's repetition level, if it has not yet.
func (c *Column) look() {
	for c.err == nil && c.page.left == 0 && !c.ahead {
		c.page = page{} // so that its memory can serve the next
		c.pageClaim.Release()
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

const (
	maxHeaderBytes = 1 << 20
	maxPageBytes   = 1 << 30 // writers aim at 1 MiB, but look only after every thousand rows
	longString     = 8 << 20 // the longest that a field of text may be, and longer than most photographs
	maxTable       = 1 << 20 // the strings in a dictionary, or in a page of deltas
	sliceBytes     = 24
)

// The fields of pages' headers.
const (
	countField      = 1 // of every kind
	encodingField   = 2
	encodingV2Field = 4
)

// A page is what remains of a data page.
type page struct {
	left                     int
	repetitions, definitions runs
	values                   decoder
}

// readPage reads the column's dictionary, or its next data page.
func (c *Column) readPage() error {
	const kindField, sizeField, storedSizeField, checksumField, dataField, dictionaryField, dataV2Field = 1, 2, 3, 4, 5, 7, 8
	const dataPage, dictionaryPage, dataPageV2 = 0, 2, 3
	if c.unread <= 0 {
		return Damaged("there are fewer values than rows")
	}
	header, err := readRecord(newProtocol(io.LimitReader(c.in, maxHeaderBytes)), 1)
	if err != nil {
		return Damaged("a page's header: %w", err)
	}
	size, storedSize := header.int(sizeField), header.int(storedSizeField)
	if min(size, storedSize) < 0 {
		return Damaged("a page has a negative size")
	}
	if max(size, storedSize) > maxPageBytes {
		return fmt.Errorf("a page takes more than %d GiB: write the file with smaller row groups", maxPageBytes>>30)
	}
	claim, read, details := &c.pageClaim, c.readData, header.record(dataField)
	encoding, entryCost := details.int(encodingField), 0
	switch kind := header.int(kindField); kind {
	case dataPage:
	case dataPageV2:
		read, details = c.readDataV2, header.record(dataV2Field)
		encoding = details.int(encodingV2Field)
	case dictionaryPage:
		claim, read, details, entryCost = &c.dictionaryClaim, c.readDictionary, header.record(dictionaryField), sliceBytes
	default:
		return Damaged("a page is of the unknown kind %d", kind)
	}
	kept := int64(size)
	switch parquet.Encoding(encoding) {
	case parquet.Encodings.PlainDict, parquet.Encodings.RLEDict:
	case parquet.Encodings.DeltaByteArray, parquet.Encodings.DeltaLengthByteArray, parquet.Encodings.DeltaBinaryPacked:
		entryCost, kept = 8, kept+int64(min(size, longString)) // an integer or two lengths each, and the string before
		fallthrough
	default:
		// A writer that gives up its dictionary does not return to it. A small page may hold only nulls, and prove nothing.
		if size > 1<<20 {
			c.dictionary = nil
			c.dictionaryClaim.Release()
		}
	}
	kept += int64(entryCost * min(max(0, details.int(countField)), maxTable))
	cost := kept - int64(size) + int64(storedSize) + decompressCost(c.codec, size)
	if err := claim.Resize("a page", cost); err != nil {
		return err
	}
	memlimit.CollectBefore(cost)
	stored := make([]byte, storedSize)
	if _, err := io.ReadFull(c.in, stored); err != nil {
		return Damaged("reading a page: %w", err)
	}
	if sum, ok := header[checksumField].(int32); ok && uint32(sum) != crc32.ChecksumIEEE(stored) {
		return Damaged("a page does not match its checksum")
	}
	if err := read(details, stored, size); err != nil {
		return err
	}
	return claim.Resize("a page", kept)
}

func (c *Column) readDictionary(header record, stored []byte, size int) error {
	if !c.decoded {
		return nil
	}
	count := header.int(countField)
	if c.dictionary != nil || count < 0 || count > size {
		return Damaged("a dictionary is out of place, or has the wrong size")
	}
	if count > maxTable {
		return errLargeTable
	}
	data, err := decompress(c.codec, stored, size)
	c.dictionary = make([][]byte, count)
	for i := 0; i < count && err == nil; i++ {
		c.dictionary[i], err = data.plain(c.width)
	}
	return err
}

// readData reads a page that is compressed whole, with a length before each kind of level that its column has.
func (c *Column) readData(header record, stored []byte, size int) error {
	const definitionField, repetitionField = 3, 4
	data, err := decompress(c.codec, stored, size)
	levels := func(highest int16, encoding int) (levels []byte) {
		switch {
		case err != nil || highest == 0:
		case parquet.Encoding(encoding) != parquet.Encodings.RLE:
			err = unsupported(parquet.Encoding(encoding))
		default:
			levels, err = data.sized()
		}
		return levels
	}
	repetitions := levels(c.Layout.MaxRepetitionLevel(), header.int(repetitionField))
	definitions := levels(c.Layout.MaxDefinitionLevel(), header.int(definitionField))
	if err != nil {
		return err
	}
	return c.open(header.int(countField), header.int(encodingField), repetitions, definitions, data)
}

// readDataV2 reads a page whose levels are never compressed.
func (c *Column) readDataV2(header record, stored []byte, size int) error {
	const definitionField, repetitionField, compressedField = 5, 6, 7
	repetitions, definitions := header.int(repetitionField), header.int(definitionField)
	levels := repetitions + definitions
	if min(repetitions, definitions) < 0 || levels > min(size, len(stored)) {
		return errShortPage
	}
	codec := c.codec
	if compressed, ok := header[compressedField].(bool); ok && !compressed {
		codec = compress.Codecs.Uncompressed
	}
	data, err := decompress(codec, stored[levels:], size-levels)
	if err != nil {
		return err
	}
	kept := slices.Clone(stored[:levels]) // so that the compressed values can go
	return c.open(header.int(countField), header.int(encodingV2Field), kept[:repetitions], kept[repetitions:], data)
}

func (c *Column) open(count, encoding int, repetitions, definitions, data []byte) (err error) {
	if c.unread -= int64(count); count < 0 || c.unread < 0 {
		return Damaged("a page claims %d values", count)
	}
	var values decoder
	if c.decoded {
		values, err = newDecoder(parquet.Encoding(encoding), c.width, data, c.dictionary)
	}
	c.page = page{count, newLevels(repetitions, c.Layout.MaxRepetitionLevel()), newLevels(definitions, c.Layout.MaxDefinitionLevel()), values}
	return err
}
