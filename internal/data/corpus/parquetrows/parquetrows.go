// Package parquetrows reads the text of a Parquet file as rows like those of JSON Lines.
package parquetrows

import (
	"io"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/parquet"
)

// Read calls visit with each row of a file. A row has a key for every column, but values only for the wanted ones,
// in any letter case: a string, a list of maps of strings (as encoding/json has them), or nil for a null or an empty list. In place of a
// value or a member of any other type is an error that says what it is. Errors give the row, counted from 1.
func Read(r io.ReaderAt, size int64, wanted []string, memory *memlimit.Limit, visit func(row map[string]any) error) error {
	file, err := parquet.Open(r, size, memory)
	if err != nil {
		return err
	}
	defer file.Release()
	fields := make([]field, file.Schema.Root().NumFields())
	var columns []*parquet.Column
	for i := range fields {
		node, f := file.Schema.Root().Field(i), &fields[i]
		f.name, f.claim = node.Name(), memory.Claim()
		defer f.claim.Release()
		if slices.ContainsFunc(wanted, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(f.name)) }) {
			f.columns = columnsOf(file, node)
		}
		for _, c := range f.columns {
			columns = append(columns, c.Column)
		}
	}
	return file.Rows(columns, func() (err error) {
		row := make(map[string]any, len(fields))
		for i := range fields {
			if row[fields[i].name], err = fields[i].next(); err != nil {
				return err
			}
		}
		return visit(row)
	})
}
