package parquetrows

import (
	"fmt"
	"slices"

	arrow "github.com/apache/arrow/go/v15/parquet"
	"github.com/apache/arrow/go/v15/parquet/schema"

	"github.com/zeroshard/zeroshard/internal/format/parquet"
)

// A role is what a column's entries are to its field.
type role struct {
	member string // of the list's items. If it is empty, an entry is the field's whole value
	other  error  // stands for each value, unless they are strings to be read
	filled int    // the least definition level of an entry that is not a null or an empty list
}

func (r role) holdsStrings() bool { return r.other == nil }

type column struct {
	*parquet.Column
	role
}

// columnsOf returns the columns under a top-level node.
func columnsOf(file *parquet.File, node schema.Node) (columns []column) {
	for i := range file.Schema.NumColumns() {
		if file.Schema.ColumnRoot(i) == node {
			r := roleOf(file.Schema.Column(i))
			columns = append(columns, column{file.Column(i, r.holdsStrings()), r})
		}
	}
	return columns
}

func roleOf(leaf *schema.Column) role {
	var path []schema.Node
	for node := leaf.SchemaNode(); node.Parent() != nil; node = node.Parent() {
		path = append(path, node)
	}
	slices.Reverse(path)
	r := role{filled: int(leaf.MaxDefinitionLevel())}
	if leaf.PhysicalType() != arrow.Types.ByteArray {
		r.other = fmt.Errorf("a column of %v", leaf.PhysicalType())
	}
	repeats, depth := leaf.MaxRepetitionLevel(), itemDepth(path)
	switch {
	case len(path) == 1 && repeats == 0:
	case repeats == 1 && depth > 0 && len(path) <= depth+1:
		r.member = leaf.Name()
	default:
		r.other = fmt.Errorf("a column nested in a way that is read only from JSON Lines (%q)", leaf.Path())
		// A list within is filled by any item.
		for i := len(path) - 1; i >= depth; i-- {
			if isRepeated(path[i]) {
				r.filled = definitionLevel(path[:i+1])
			}
		}
	}
	return r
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
