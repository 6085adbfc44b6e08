package imageset

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"maps"
	"slices"
	"strings"

	arrow "github.com/apache/arrow/go/v15/parquet"

	"github.com/zeroshard/zeroshard/internal/format/parquet"
)

// readParquet reads all the files if split is "". It looks at every file's columns before it copies any picture.
func (b *builder) readParquet(files []string, split Split) error {
	files, err := b.shardsOf(files, split)
	if err != nil {
		return err
	}
	b.countShards(files)
	textual, err := b.nameClasses(files)
	if err != nil {
		return err
	}
	for _, name := range files {
		b.begin(name, "row")
		err := b.withTable(name, b.readTable)
		if split == Test && len(b.labels) == 0 && errors.Is(err, errUnlabelled) { // as the hub's test splits often are
			b.note("%s: passed over the test split, which starts with an unlabelled image.", b.path(name))
			return noSplit{err}
		}
		if err != nil {
			return err
		}
	}
	if len(b.labels) == 0 {
		return fmt.Errorf("%s has no rows; use a file that has some", b.path(files[0]))
	}
	if textual {
		b.renumber()
	}
	return nil
}

func (b *builder) withTable(name string, use func(table) error) error {
	return b.withFile(name, func(source fs.File, size int64) error {
		file, err := parquet.Open(source.(io.ReaderAt), size, &b.memory)
		if err != nil {
			return err
		}
		defer file.Release()
		t, err := newTable(file)
		if err != nil {
			return err
		}
		return use(t)
	})
}

// nameClasses takes the names that all files give their integer labels, or sorts the labels that are strings.
func (b *builder) nameClasses(files []string) (textual bool, _ error) {
	var first table
	words, claim, bytes := map[string]bool{}, b.memory.Claim(), int64(0)
	defer claim.Release()
	for i, name := range files {
		err := b.withTable(name, func(t table) error {
			if i == 0 {
				first.textual, first.names = t.textual, t.names
			}
			if t.textual != first.textual || !slices.Equal(t.names, first.names) {
				return fmt.Errorf("its classes are not those of %q; use files from the same data set", files[0])
			}
			if !t.textual {
				return nil
			}
			labels := t.Column(t.label, true)
			return t.Rows([]*parquet.Column{labels}, func() error {
				word, err := takeLabel(labels)
				if err != nil || words[string(word)] {
					return cmp.Or(err, context.Cause(b.ctx))
				}
				if len(word) > maxNameBytes || len(words) == maxClasses {
					return fmt.Errorf("the labels are over the limit of %d names of %d bytes; give each class a number", maxClasses, maxNameBytes)
				}
				words[string(word)], bytes = true, bytes+int64(nameCost+len(word))
				return claim.Resize("the list of classes", bytes)
			})
		})
		if err != nil {
			return false, err
		}
	}
	b.labelMap.name(first.names...)
	b.labelMap.name(slices.Sorted(maps.Keys(words))...)
	return first.textual, nil
}

func (b *builder) readTable(t table) error {
	images, labels := t.Column(t.image, true), t.Column(t.label, true)
	return t.Rows([]*parquet.Column{images, labels}, func() error {
		label, err := takeLabel(labels)
		if err != nil {
			return err
		}
		image, _, err := images.Take()
		switch {
		case err != nil:
			return err
		case len(image) == 0:
			return errors.New("the image has no bytes, and a path in their place is not followed; write the file with the pictures embedded")
		case !t.textual:
			return b.add(image, parquet.Integer(label))
		}
		number, _ := slices.BinarySearch(b.labelMap.data, string(label))
		return b.add(image, int64(number))
	})
}

func takeLabel(labels *parquet.Column) ([]byte, error) {
	label, _, err := labels.Take()
	if err == nil && len(label) == 0 {
		err = fmt.Errorf("the label is null or empty, %w", errUnlabelled)
	}
	return label, err
}

// A table is a Parquet file whose columns have been found.
type table struct {
	*parquet.File
	image, label int      // leaves of the schema
	textual      bool     // the labels are strings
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
	t.textual = file.Schema.Column(t.label).PhysicalType() == arrow.Types.ByteArray
	if names := features[t.field(t.label)].Names; len(names) > 0 && !t.textual {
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
