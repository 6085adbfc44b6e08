package parquetrows

import (
	"errors"
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/schema"
)

// The limits on one field of one row. A dictionary lets a small file repeat a long string without end.
const (
	maxFieldBytes = 8 << 20
	maxListLength = 1 << 16
)

// A field is a top-level column: a string, stored as one column, or a list of structs, stored as one for each member.
type field struct {
	name       string
	columns    []*column // none if it is not read
	unreadable error
}

// columnsOf returns the columns of strings under a top-level node. Other plain members of a struct are passed over.
func columnsOf(layout *schema.Schema, node schema.Node) (columns []*column, err error) {
	depth := 0
	for i := range layout.NumColumns() {
		if layout.ColumnRoot(i) != node {
			continue
		}
		leaf := layout.Column(i)
		path, repeats := leaf.ColumnPath(), leaf.MaxRepetitionLevel()
		isString := leaf.PhysicalType() == parquet.Types.ByteArray
		switch alone := len(path) == 1 && repeats == 0; {
		case alone && !isString:
			return nil, fmt.Errorf("a column of %v", leaf.PhysicalType())
		case !alone && (repeats != 1 || depth != 0 && len(path) != depth):
			return nil, fmt.Errorf("a column nested in a way that is read only from JSON Lines (%q)", path.String())
		case isString:
			columns = append(columns, &column{index: i, layout: leaf})
		}
		depth = len(path)
	}
	if len(columns) == 0 {
		return nil, errors.New("a column with no strings")
	}
	return columns, nil
}

// next returns the field's value in the next row.
func (f *field) next() (any, error) {
	if f.unreadable != nil {
		return f.unreadable, nil //nolint:nilerr // it is the value: a caller may have no use for this field
	}
	var list []any
	size, length := 0, 0
	for i, c := range f.columns {
		n := 0
		for ; n == 0 || c.continuesRow(); n++ {
			value, present, err := c.take()
			switch size += len(value); {
			case err != nil:
				return nil, err
			case size > maxFieldBytes:
				return nil, fmt.Errorf("field %q is longer than %d MiB: split it, or give its text as a .txt file", f.name, maxFieldBytes>>20)
			case n == maxListLength:
				return nil, fmt.Errorf("field %q lists more than %d items", f.name, maxListLength)
			case !utf8.Valid(value):
				return nil, fmt.Errorf("field %q is not valid UTF-8", f.name)
			case c.layout.MaxRepetitionLevel() == 0 && present:
				return string(value), nil
			case n == len(list):
				list = append(list, map[string]any{})
			}
			if present {
				list[n].(map[string]any)[c.layout.Name()] = string(value)
			}
		}
		if i > 0 && n != length {
			return nil, damaged("the members of %q differ in number", f.name)
		}
		length = n
	}
	// A null or an empty list is stored as one item with nothing in it.
	if !slices.ContainsFunc(list, func(item any) bool { return len(item.(map[string]any)) > 0 }) {
		return nil, nil
	}
	return list, nil
}
