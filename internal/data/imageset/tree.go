package imageset

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/picture"
)

// maxDepth is how many folders deep a picture may lie.
const maxDepth = 32

// A tree reads folders of pictures: class/..., or split/class/...
type tree struct {
	*builder
	loose, foreign, broken, empty, strays omission
}

// readTree numbers the classes in the order of their names' code points, as torchvision's ImageFolder does,
// unless they are numbers.
func (b *builder) readTree(split Split) error {
	b.paths = true
	t := tree{builder: b}
	dir, err := t.findSplit(split)
	if err == nil {
		err = t.readClasses(dir)
	}
	if err != nil {
		return err
	}
	if b.labelMap.data != nil || split == Test {
		for _, text := range t.omissions() {
			b.note("%s: passed over %s.", b.Name, text)
		}
	}
	switch classes := b.labelMap.data; {
	case classes == nil && dir == ".":
		return fmt.Errorf("%s holds no data set%s; %s", b.Name, t.hint(), whatToName)
	case classes == nil:
		err = fmt.Errorf("%s has no labelled pictures%s; give each class a folder of JPEG or PNG files there", b.path(dir), t.hint())
		if split == Test {
			return noSplit{err}
		}
		return err
	case len(classes) == 1 && b.options.Names == nil:
		return fmt.Errorf("%s has only one class, %q; give each class a folder there, or name the folder that holds them", b.path(dir), classes[0])
	}
	b.renumber()
	return nil
}

// findSplit returns the folder that holds the classes of a split.
func (t *tree) findSplit(split Split) (string, error) {
	top, err := t.list(".")
	defer top.claim.Release()
	switch {
	case err != nil:
		return "", err
	case t.divided(top.folders):
		t.passOver(".", top.files)
		for _, folder := range top.folders {
			if splitWord(folder) == "" {
				t.strays.add(folder)
			}
		}
		return t.choose(split, top.folders)
	case split != Train:
		return "", t.unsplit()
	}
	return ".", nil
}

// divided reports whether the top folders are splits. Classes may be called train or test_tube too, but have others
// beside them, and seldom folders within.
func (t *tree) divided(folders []string) bool {
	train, test := namesOf(Train, folders), namesOf(Test, folders)
	paired, alone := train != nil && test != nil, len(train)+len(test) == len(folders)
	if paired && isBare(train[0]) && isBare(test[0]) {
		return true
	}
	return slices.ContainsFunc(slices.Concat(train, test), func(name string) bool {
		l, _ := t.list(name) // a folder that cannot be listed is reported when it is read
		defer l.claim.Release()
		return (paired || isBare(name)) && (alone || l.folders != nil)
	})
}

func (t *tree) readClasses(dir string) error {
	l, err := t.list(dir)
	defer l.claim.Release()
	if err != nil {
		return err
	}
	t.passOver(dir, l.files)
	var above []fs.FileInfo
	for _, folder := range slices.Compact([]string{".", dir}) {
		info, err := fs.Stat(t.FS, folder)
		if err != nil {
			return t.fault(folder, pathless(err))
		}
		above = append(above, info)
	}
	for _, class := range l.folders {
		label := len(t.labelMap.data)
		if err := t.walk(path.Join(dir, class), above, class, label); err != nil {
			return err
		}
		if len(t.labelMap.data) == label {
			t.empty.add(path.Join(dir, class))
		}
	}
	return nil
}

// walk adds the pictures in and under a folder. A class gets its label with its first picture.
func (t *tree) walk(dir string, above []fs.FileInfo, class string, label int) error {
	info, err := fs.Stat(t.FS, dir)
	switch {
	case err != nil:
		return t.fault(dir, pathless(err))
	case slices.ContainsFunc(above, func(outer fs.FileInfo) bool { return os.SameFile(outer, info) }):
		return fmt.Errorf("%s leads back to a folder that holds it; remove the link", t.path(dir))
	case len(above) > maxDepth:
		return fmt.Errorf("%s lies more than %d folders deep; move its pictures up", t.path(dir), maxDepth)
	}
	l, err := t.list(dir)
	defer l.claim.Release()
	for _, name := range l.files {
		if !picture.Named(name) {
			t.passOver(dir, []string{name})
			continue
		}
		if len(t.labelMap.data) == label {
			t.labelMap.name(class)
		}
		file := path.Join(dir, name)
		if err := t.add([]byte(file), int64(label)); err != nil {
			return t.fault(file, err)
		}
	}
	for _, folder := range l.folders {
		if err == nil {
			err = t.walk(path.Join(dir, folder), append(above, info), class, label)
		}
	}
	return err
}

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

// hint says, within an error, what was found in place of classes.
func (t *tree) hint() string {
	if texts := t.omissions(); texts != nil {
		return " (it has " + strings.Join(texts, ", and ") + ")"
	}
	return ""
}
