package imageset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/internal/format/parquet"
)

// readParquet reads all the files if split is "". It looks at every file's columns before it copies any picture.
func (b *builder) readParquet(files []string, split Split) error {
	files, err := b.shardsOf(files, split)
	if err != nil {
		return err
	}
	b.countShards(files)
	worded, err := b.nameClasses(files)
	if err != nil {
		return err
	}
	b.medium = encoded{}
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
	if worded {
		b.renumber()
	}
	return nil
}

func (b *builder) withTable(name string, use func(table) error) (err error) {
	defer func() { err = b.fault(name, err) }()
	source, err := b.FS.Open(name)
	if err != nil {
		return pathless(err)
	}
	defer source.Close()
	info, err := source.Stat()
	if err != nil {
		return pathless(err)
	}
	file, err := parquet.Open(source.(io.ReaderAt), info.Size(), &b.memory)
	if err != nil {
		return err
	}
	defer file.Release()
	t, err := newTable(file)
	if err != nil {
		return err
	}
	return use(t)
}

// nameClasses takes the names that all files give their integer labels, or sorts the labels that are strings.
func (b *builder) nameClasses(files []string) (worded bool, _ error) {
	var first table
	words, claim, bytes := map[string]bool{}, b.memory.Claim(), int64(0)
	defer claim.Release()
	for i, name := range files {
		err := b.withTable(name, func(t table) error {
			if i == 0 {
				first.worded, first.names = t.worded, t.names
			}
			if t.worded != first.worded || !slices.Equal(t.names, first.names) {
				return fmt.Errorf("its classes are not those of %q; use files from the same data set", files[0])
			}
			if !t.worded {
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
	b.roster.name(first.names...)
	b.roster.name(slices.Sorted(maps.Keys(words))...)
	return first.worded, nil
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
		case !t.worded:
			return b.add(image, parquet.Integer(label))
		}
		number, _ := slices.BinarySearch(b.roster.data, string(label))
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
