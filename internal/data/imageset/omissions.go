package imageset

import (
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/picture"
)

// foreignExtensions are those of pictures that are not read.
var foreignExtensions = strings.Fields(".arw .avif .bmp .cr2 .cr3 .dcm .dng .exr .gif .heic .heif .ico .j2k .jp2 .jxl .nef " +
	".pbm .pgm .pnm .ppm .psd .svg .tga .tif .tiff .webp")

// An omission counts things of one kind that were passed over, though the user may have meant them to be read.
type omission struct {
	count int
	first string
}

func (o *omission) add(name string) {
	if o.count++; o.count == 1 {
		o.first = name
	}
}

func (t *tree) passOver(dir string, names []string) {
	for _, name := range names {
		file := path.Join(dir, name)
		if picture.Named(name) {
			t.loose.add(file)
		} else if slices.Contains(foreignExtensions, strings.ToLower(path.Ext(name))) {
			t.foreign.add(file)
		} else if _, err := fs.Stat(t.FS, file); err != nil { // it may have been a class
			t.broken.add(file)
		}
	}
}

func (t *tree) omissions() (texts []string) {
	for _, kind := range []struct {
		omission
		one, many string
	}{
		{t.loose, "picture outside any class's folder", "pictures outside any class's folder"},
		{t.foreign, "picture that is not JPEG or PNG", "pictures that are not JPEG or PNG"},
		{t.broken, "broken link", "broken links"},
		{t.empty, "folder with no JPEG or PNG pictures", "folders with no JPEG or PNG pictures"},
		{t.strays, "folder outside any split", "folders outside any split"},
	} {
		switch {
		case kind.count == 1:
			texts = append(texts, fmt.Sprintf("1 %s, %q", kind.one, kind.first))
		case kind.count > 1:
			texts = append(texts, fmt.Sprintf("%d %s, such as %q", kind.count, kind.many, kind.first))
		}
	}
	return texts
}

func (t *tree) report() {
	for _, text := range t.omissions() {
		t.note("%s: passed over %s.", t.Name, text)
	}
}

// hint says, within an error, what was found in place of classes.
func (t *tree) hint() string {
	if texts := t.omissions(); texts != nil {
		return " (it has " + strings.Join(texts, ", and ") + ")"
	}
	return ""
}
