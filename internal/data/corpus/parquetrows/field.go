package parquetrows

import (
	"fmt"
	"slices"
	"unicode/utf8"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
	"github.com/zeroshard/zeroshard/internal/format/parquet"
)

// The limits on one field of one row. A dictionary lets a small file repeat a long string without end.
const (
	maxFieldBytes = 8 << 20
	maxListLength = 1 << 16
)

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
	case f.bytes > maxFieldBytes:
		return fmt.Errorf("field %q is longer than %d MiB: split it, or give its text as a .txt file", f.name, maxFieldBytes>>20)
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
	if c.holdsStrings() {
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
