// Package parquet reads the strings and integers of a Parquet file row by row, holding a page or two of each column.
//
// Arrow decodes the footer, once its sizes have been checked. The pages are decoded here, because Arrow's column reader
// lacks LZ4 and checksums, and allocates gigabytes for a damaged count inside a page, which no check of sizes can see.
package parquet

import (
	"fmt"
	"io"

	"github.com/apache/arrow/go/v15/parquet/metadata"
	"github.com/apache/arrow/go/v15/parquet/schema"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

// A File has been read as far as its footer.
type File struct {
	Schema *schema.Schema

	source *io.SectionReader
	meta   *metadata.FileMetaData
	memory *memlimit.Limit
	footer memlimit.Claim
}

// Open reads the footer. It and the pages count against the limit, until the caller calls Release.
func Open(r io.ReaderAt, size int64, memory *memlimit.Limit) (*File, error) {
	f := &File{source: io.NewSectionReader(r, 0, size), memory: memory, footer: memory.Claim()}
	if err := recovering(f.open); err != nil {
		f.Release()
		return nil, err
	}
	return f, nil
}

func (f *File) open() error {
	footer, err := readFooter(f.source, &f.footer)
	if err != nil {
		return err
	}
	if f.meta, err = metadata.NewFileMetaData(footer, nil); err != nil {
		return Damaged("%w", err)
	}
	var rows int64
	for _, group := range f.meta.RowGroups {
		rows += max(0, group.NumRows)
	}
	if rows != f.meta.NumRows {
		return Damaged("it claims %d rows, and its row groups %d", f.meta.NumRows, rows)
	}
	f.Schema = f.meta.Schema
	return nil
}

// Release gives back the footer's share of the limit.
func (f *File) Release() { f.footer.Release() }

// Metadata returns what the writer stored under a key, or "".
func (f *File) Metadata(key string) string {
	if value := f.meta.KeyValueMetadata().FindValue(key); value != nil {
		return *value
	}
	return ""
}

// Rows calls visit for each row, which must take that row's entries from all the columns.
// Errors give the row, counted from 1.
func (f *File) Rows(columns []*Column, visit func() error) error {
	defer func() {
		for _, c := range columns {
			c.release()
		}
	}()
	number := 0
	for group := range f.meta.RowGroups {
		var rows int64
		if err := recovering(func() (err error) { rows, err = f.begin(group, columns); return err }); err != nil {
			return fmt.Errorf("row %d: %w", number+1, err)
		}
		for range rows {
			number++
			if err := visit(); err != nil {
				return fmt.Errorf("row %d: %w", number, err)
			}
		}
		for _, c := range columns {
			if rows > 0 && c.unfinished() {
				return fmt.Errorf("row %d: %w", number, Damaged("column %q has more values than there are rows", c.Layout.Path()))
			}
		}
	}
	return nil
}

// begin turns to a row group, and returns its number of rows.
func (f *File) begin(group int, columns []*Column) (int64, error) {
	chunks := f.meta.RowGroup(group)
	for _, c := range columns {
		chunk, err := chunks.ColumnChunk(c.index)
		if err != nil {
			return 0, Damaged("%w", err)
		}
		c.begin(f.source, chunk)
	}
	return chunks.NumRows(), nil
}

// Damaged returns the error for a file that contradicts itself.
func Damaged(format string, args ...any) error {
	return fmt.Errorf("the Parquet file is damaged: %w", fmt.Errorf(format, args...))
}

// recovering turns the panics with which Arrow meets some damage into errors.
func recovering(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = Damaged("%v", cause)
		}
	}()
	return f()
}
