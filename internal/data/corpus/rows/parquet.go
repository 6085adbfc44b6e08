package rows

import (
	"fmt"
	"io"
	"slices"
	"strings"
	"unicode/utf8"

	arrow "github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/schema"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/parquet"
)

// ReadParquet calls visit with each row of a file. A row has a key for every column, but values only for the wanted ones,
// in any letter case: a string, a list of maps of strings, or nil for a null or an empty list. In place of a value or a
// member of any other type is an error that says what it is. Errors give the row, counted from 1.
func ReadParquet(r io.ReaderAt, size int64, wanted []string, memory *memlimit.Limit, visit func(row map[string]any) error) error {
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
		if !slices.ContainsFunc(wanted, func(name string) bool { return strings.EqualFold(name, strings.TrimSpace(f.name)) }) {
			continue
		}
		for leaf := range file.Schema.NumColumns() {
			if file.Schema.ColumnRoot(leaf) == node {
				c := newColumn(file, leaf)
				f.columns, columns = append(f.columns, c), append(columns, c.Column)
			}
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

// maxListLength limits a field, as maxBytes does. A dictionary lets a small file repeat a long string without end.
const maxListLength = 1 << 16

// The most heap that a list takes, beside the bytes of its strings.
const (
	itemCost   = 384
	memberCost = 128
)

// A field is a top-level column: a string, stored as one column, or a list of structs, stored as one for each member.
type field struct {
	name    string
	columns []column // none if it is not read
	claim   memlimit.Claim

	// Of the row in hand:
	whole          any // the value, unless it is the list
	list           []any
	bytes, members int
}

// next returns the field's value in the next row.
func (f *field) next() (any, error) {
	f.whole, f.list, f.bytes, f.members = nil, nil, 0, 0
	f.claim.Release()
	length := 0
	for _, c := range f.columns {
		n := 0
		for ; n == 0 || c.ContinuesRow(); n++ {
			if err := f.take(c, n); err != nil {
				return nil, err
			}
		}
		if c.member != "" && length > 0 && n != length {
			return nil, parquet.Damaged("the members of %q differ in number", f.name)
		}
		length = len(f.list)
	}
	// A null or an empty list is stored as one item with nothing in it.
	if f.whole != nil || !slices.ContainsFunc(f.list, func(item any) bool { return len(item.(map[string]any)) > 0 }) {
		return f.whole, nil
	}
	return f.list, nil
}

// take adds a column's nth entry in the row.
func (f *field) take(c column, n int) error {
	text, definition, err := c.Take()
	switch f.bytes += len(text); {
	case err != nil:
		return err
	case f.bytes > maxBytes:
		return fmt.Errorf("field %q is longer than %d MiB: split it, or give its text as a .txt file", f.name, maxBytes>>20)
	case n == maxListLength:
		return fmt.Errorf("field %q lists more than %d items", f.name, maxListLength)
	case !utf8.Valid(text):
		return fmt.Errorf("field %q is not valid UTF-8", f.name)
	case c.member != "" && n == len(f.list):
		f.list = append(f.list, map[string]any{})
	}
	if err := f.claim.Resize("the row", int64(f.bytes+len(f.list)*itemCost+f.members*memberCost)); err != nil || definition < c.filled {
		return err
	}
	var value any = c.other
	if c.other == nil {
		value = string(text)
	}
	if c.member == "" {
		f.whole = value
	} else {
		f.list[n].(map[string]any)[c.member] = value
		f.members++
	}
	return nil
}

// A column is a leaf of the schema, with what its entries are to its field.
type column struct {
	*parquet.Column
	member string // of the list's items. If it is empty, an entry is the field's whole value
	other  error  // stands for each value, unless they are strings to be read
	filled int    // the least definition level of an entry that is not a null or an empty list
}

func newColumn(file *parquet.File, index int) column {
	leaf := file.Schema.Column(index)
	var path []schema.Node
	for node := leaf.SchemaNode(); node.Parent() != nil; node = node.Parent() {
		path = append(path, node)
	}
	slices.Reverse(path)
	c := column{filled: int(leaf.MaxDefinitionLevel())}
	if leaf.PhysicalType() != arrow.Types.ByteArray {
		c.other = fmt.Errorf("a column of %v", leaf.PhysicalType())
	}
	repeats, depth := leaf.MaxRepetitionLevel(), itemDepth(path)
	switch {
	case len(path) == 1 && repeats == 0:
	case repeats == 1 && depth > 0 && len(path) <= depth+1:
		c.member = leaf.Name()
	default:
		c.other = fmt.Errorf("a column nested in a way that is read only from JSON Lines (%q)", leaf.Path())
		// A list within is filled by any item.
		for i := len(path) - 1; i >= depth; i-- {
			if isRepeated(path[i]) {
				c.filled = definitionLevel(path[:i+1])
			}
		}
	}
	c.Column = file.Column(index, c.other == nil)
	return c
}

// itemDepth returns how many nodes of a path lead to the items of a top-level list, or 0 if it is not in one.
func itemDepth(path []schema.Node) int {
	at := slices.IndexFunc(path, isRepeated)
	if at < 0 || at > 1 {
		return 0
	}
	// In the standard layout, what repeats is a wrapper around the item. In older ones, it is the item.
	if group, ok := path[at].(*schema.GroupNode); ok && group.NumFields() == 1 {
		at++
	}
	return at + 1
}

func isRepeated(node schema.Node) bool { return node.RepetitionType() == arrow.Repetitions.Repeated }

func definitionLevel(path []schema.Node) (level int) {
	for _, node := range path {
		if node.RepetitionType() != arrow.Repetitions.Required {
			level++
		}
	}
	return level
}
