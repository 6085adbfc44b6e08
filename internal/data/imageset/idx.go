package imageset

import (
	"cmp"
	"fmt"
	"io/fs"
	"path"
	"regexp"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/idx"
)

const maxIDXSide = 4096

// idxName matches names such as t10k-images.idx3-ubyte and emnist-digits-train-labels-idx1-ubyte.gz.
// It captures the data set, the split and the content.
var idxName = regexp.MustCompile(`^(.*[-_])?(train|t10k|test)[-_](images|labels)[-._]idx\d[-._]ubyte(?:\.gz)?$`)

func (b *builder) readIDX(files []string, split Split) error {
	imageFile, labelFile, err := b.findIDX(files, split)
	if err != nil {
		return err
	}
	images, err := b.openIDX(imageFile, "images", 3)
	if err != nil {
		return err
	}
	defer images.Close()
	labels, err := b.openIDX(labelFile, "labels", 1)
	if err != nil {
		return err
	}
	defer labels.Close()
	finish := func() error { return cmp.Or(b.fault(imageFile, images.Finish()), b.fault(labelFile, labels.Finish())) }

	count, shape := images.Shape[0], Shape{1, images.Shape[1], images.Shape[2]}
	if count != labels.Shape[0] { // unless a header is damaged
		return cmp.Or(finish(), fmt.Errorf("%s has %d images but %s has %d labels; use files from the same data set and split",
			b.path(imageFile), count, labelFile, labels.Shape[0]))
	}
	if max(shape.Height, shape.Width) > maxIDXSide {
		return fmt.Errorf("%s has images of %v, over the limit of %d pixels a side; save them as PNG files", b.path(imageFile), shape, maxIDXSide)
	}
	if err := b.memory.Check(b.path(imageFile)+": an image", int64(shape.Len())); err != nil {
		return err
	}
	b.raw = shape
	b.begin(imageFile, "image")
	record, label := make([]byte, shape.Len()), make([]byte, 1)
	for i := range count {
		if err := cmp.Or(b.fault(imageFile, images.Fill(record)), b.fault(labelFile, labels.Fill(label))); err != nil {
			return err
		}
		if err := b.add(record, int64(label[0])); err != nil {
			return fmt.Errorf("%s: image %d: %w", b.path(labelFile), i+1, err)
		}
	}
	return finish()
}

type idxFile struct {
	*idx.Reader
	fs.File
}

func (b *builder) openIDX(name, content string, dims int) (f idxFile, err error) {
	if f.File, err = b.FS.Open(name); err != nil {
		return f, b.fault(name, pathless(err))
	}
	switch f.Reader, err = idx.NewReader(f.File); {
	case err != nil:
		err = b.fault(name, err)
	case len(f.Shape) != dims:
		err = fmt.Errorf("%s has shape %v, but %s are %d-dimensional; check that images and labels are not swapped",
			b.path(name), f.Shape, content, dims)
	case f.Size == 0:
		err = fmt.Errorf("%s has shape %v, so it holds no %s; use a file that has some", b.path(name), f.Shape, content)
	}
	if err != nil {
		f.Close()
	}
	return f, err
}

// findIDX returns a split's files. Of a file and its gzipped copy, the first sorts first and is taken.
func (b *builder) findIDX(files []string, split Split) (images, labels string, err error) {
	found := map[string]string{}
	var dataSet string
	for i, file := range files {
		match := idxName.FindStringSubmatch(strings.ToLower(path.Base(file)))
		if own := dataSetFolder(file) + "/" + match[1]; i == 0 {
			dataSet = own
		} else if own != dataSet {
			return "", "", b.several(files[0], file)
		}
		if content := match[3]; (match[2] == "train") == (split == Train) && found[content] == "" {
			found[content] = file
		}
	}
	prefix := map[Split]string{Train: "train", Test: "t10k"}[split]
	for _, want := range [][2]string{{"images", "idx3"}, {"labels", "idx1"}} {
		if found[want[0]] == "" {
			err = fmt.Errorf("%s has no %s %s; name the folder that holds %s-%[3]s-%[5]s-ubyte, gzipped or not",
				b.Name, split, want[0], prefix, want[1])
			if len(found) == 0 {
				err = noSplit{err}
			}
			return "", "", err
		}
	}
	return found["images"], found["labels"], nil
}
