// Package parquetrows reads the strings of a Parquet file row by row, holding a page or two of each column.
//
// Arrow decodes the footer, once its sizes have been checked. The pages are decoded here, because Arrow's column
// reader allocates whatever a damaged page claims, or an index in it asks for.
package parquetrows

import (
	"fmt"
	"io"
	"slices"

	"github.com/apache/arrow/go/v15/parquet/file"
	"github.com/zeroshard/zeroshard/internal/corpus/room"
)

// Read calls visit with each row of a file. A row has a key for every column, but values only for the wanted ones:
// a string, a list of maps of strings (as encoding/json has them), or nil for a null or an empty list. In place of a
// value or a member of any other type is an error that says what it is. Errors give the row, counted from 1.
func Read(r io.ReaderAt, size int64, wanted []string, space *room.Room, visit func(row map[string]any) error) error {
	t := &table{source: io.NewSectionReader(r, 0, size), footer: space.Claim()}
	defer t.release()
	if err := calmly(func() error { return t.open(wanted, space) }); err != nil {
		return err
	}
	number := 0
	for group := range t.file.NumRowGroups() {
		var rows int64
		if err := calmly(func() (err error) { rows, err = t.begin(group); return err }); err != nil {
			return fmt.Errorf("row %d: %w", number+1, err)
		}
		for left := rows; left > 0; left-- {
			number++
			row := make(map[string]any, len(t.fields))
			err := t.read(row, left == 1)
			if err == nil {
				err = visit(row)
			}
			if err != nil {
				return fmt.Errorf("row %d: %w", number, err)
			}
		}
	}
	return nil
}

type table struct {
	source *io.SectionReader
	file   *file.Reader
	fields []*field
	footer room.Claim
}

func (t *table) open(wanted []string, space *room.Room) error {
	err := checkFooter(t.source, &t.footer)
	if err != nil {
		return err
	}
	if t.file, err = file.NewParquetReader(t.source); err != nil {
		return damaged("%w", err)
	}
	var rows int64
	for _, group := range t.file.MetaData().RowGroups {
		rows += max(0, group.NumRows)
	}
	if rows != t.file.NumRows() {
		return damaged("it claims %d rows, and its row groups %d", t.file.NumRows(), rows)
	}
	layout := t.file.MetaData().Schema
	for i := range layout.Root().NumFields() {
		node := layout.Root().Field(i)
		f := &field{name: node.Name(), claim: space.Claim()}
		if slices.Contains(wanted, f.name) {
			f.columns = columnsOf(layout, node, space)
		}
		t.fields = append(t.fields, f)
	}
	return nil
}

func (t *table) release() {
	t.footer.Release()
	for _, f := range t.fields {
		f.claim.Release()
		for _, c := range f.columns {
			c.release()
		}
	}
}

// begin turns to a row group, and returns its number of rows.
func (t *table) begin(group int) (int64, error) {
	chunks := t.file.RowGroup(group).MetaData()
	for _, f := range t.fields {
		for _, c := range f.columns {
			chunk, err := chunks.ColumnChunk(c.index)
			if err != nil {
				return 0, damaged("%w", err)
			}
			c.begin(t.source, chunk)
		}
	}
	return chunks.NumRows(), nil
}

// read fills in the next row. The last of a group must use up its columns.
func (t *table) read(row map[string]any, last bool) (err error) {
	for _, f := range t.fields {
		if row[f.name], err = f.next(); err != nil {
			return err
		}
		if last && slices.ContainsFunc(f.columns, (*column).unfinished) {
			return damaged("column %q has more values than there are rows", f.name)
		}
	}
	return nil
}

func damaged(format string, args ...any) error {
	return fmt.Errorf("the Parquet file is damaged: %w", fmt.Errorf(format, args...))
}

// calmly turns the panics with which Arrow meets some damage into errors.
func calmly(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = damaged("%v", cause)
		}
	}()
	return f()
}
