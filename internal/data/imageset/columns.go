package imageset

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	arrow "github.com/apache/arrow/go/v15/parquet"

	"github.com/zeroshard/zeroshard/internal/format/parquet"
)

// A table is a Parquet file whose columns have been found.
type table struct {
	*parquet.File
	image, label int      // leaves of the schema
	worded       bool     // the labels are strings
	names        []string // of integer labels, if the file has them
}

// A feature is what the hub's library says of a column.
type feature struct {
	Type  string   `json:"_type"`
	Names []string `json:"names"`
}

func newTable(file *parquet.File) (t table, err error) {
	features, err := featuresOf(file)
	if err != nil {
		return t, err
	}
	t.File = file
	t.image, err = t.find("image", []string{"image", "img"}, "a struct with the picture's bytes", func(leaf int, named bool) bool {
		column := file.Schema.Column(leaf)
		member := strings.TrimPrefix(column.Path(), t.field(leaf))
		return column.PhysicalType() == arrow.Types.ByteArray && (member == ".bytes" || member == "" && named)
	})
	if err != nil {
		return t, err
	}
	t.label, err = t.find("label", []string{"label", "labels", "fine_label"}, "an integer or a string", func(leaf int, named bool) bool {
		column := file.Schema.Column(leaf)
		return column.Path() == t.field(leaf) && (named || features[t.field(leaf)].Type == "ClassLabel") &&
			slices.Contains([]arrow.Type{arrow.Types.Int32, arrow.Types.Int64, arrow.Types.ByteArray}, column.PhysicalType())
	})
	if err != nil {
		return t, err
	}
	t.worded = file.Schema.Column(t.label).PhysicalType() == arrow.Types.ByteArray
	if names := features[t.field(t.label)].Names; len(names) > 0 && !t.worded {
		t.names = names
	}
	return t, nil
}

// field returns the name of the top-level column that a leaf is, or is in.
func (t table) field(leaf int) string { return t.Schema.ColumnRoot(leaf).Name() }

// find returns the one leaf that fits and has a usual name, or else the one that fits.
func (t table) find(what string, usual []string, content string, fits func(leaf int, named bool) bool) (int, error) {
	found := map[bool][]int{}
	var all []string
	for leaf := range t.Schema.NumColumns() {
		all = append(all, t.field(leaf))
		named := slices.Contains(usual, strings.ToLower(t.field(leaf)))
		if t.Schema.Column(leaf).MaxRepetitionLevel() == 0 && fits(leaf, named) {
			found[named] = append(found[named], leaf)
		}
	}
	switch leaves := found[found[true] != nil]; len(leaves) {
	case 0:
		return 0, fmt.Errorf("none of its columns (%s) is the %s; it needs one called %s that holds %s",
			some(slices.Compact(all)), what, strings.Join(usual, " or "), content)
	case 1:
		return leaves[0], nil
	default:
		return 0, fmt.Errorf("both %q and %q could be its %s column; keep only one, or call only one %q",
			t.field(leaves[0]), t.field(leaves[1]), what, usual[0])
	}
}

// featuresOf reads the description that the hub's library leaves in a file. That of a nested column is no feature.
func featuresOf(file *parquet.File) (map[string]feature, error) {
	var described struct {
		Info struct{ Features map[string]json.RawMessage }
	}
	if text := file.Metadata("huggingface"); text != "" {
		if err := json.Unmarshal([]byte(text), &described); err != nil {
			return nil, parquet.Damaged("its description of the columns: %w", err)
		}
	}
	features := map[string]feature{}
	for name, text := range described.Info.Features {
		var f feature
		if json.Unmarshal(text, &f) == nil {
			features[name] = f
		}
	}
	return features, nil
}
