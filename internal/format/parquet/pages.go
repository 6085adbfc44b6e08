package parquet

import (
	"fmt"
	"hash/crc32"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/compress"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

const (
	maxHeaderBytes = 1 << 20
	maxPageBytes   = 1 << 30 // writers aim at 1 MiB, but look only after every thousand rows
	longString     = 8 << 20 // the longest that a field of text may be, and longer than most photographs
	maxTable       = 1 << 20 // the strings in a dictionary, or in a page of deltas
)

// The fields of pages' headers.
const (
	countField      = 1 // of every kind
	encodingField   = 2
	encodingV2Field = 4
)

const sliceBytes = 24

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
			c.dropDictionary()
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
