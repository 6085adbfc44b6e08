package imageset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"path/filepath"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/picture"
)

// surveyDepth is how many folders deep the files of a format may lie, as in plain_text/train/0000.parquet.
const surveyDepth = 2

// A format keeps many images in a file.
type format struct {
	name  string
	owns  func(file string) bool // given its name in lower case
	alone bool                   // one file can be a data set
	read  func(b *builder, files []string, split Split) error
}

var formats = [...]format{
	{"IDX", idxName.MatchString, false, (*builder).readIDX},
	{"CIFAR", cifarName.MatchString, true, (*builder).readCIFAR},
	{"Parquet", isParquet, true, (*builder).readParquet},
}

const sought = "name a folder that holds IDX files (train-images-idx3-ubyte), CIFAR binary files (data_batch_1.bin, train.bin), " +
	"Parquet files (train-00000-of-00001.parquet) or a folder of JPEG or PNG pictures for each class, and unpack any archive"

// A survey is what lies near the top of a Folder.
type survey struct {
	files    [len(formats)][]string // of each format, those that lie least deep
	pickle   string                 // a file of CIFAR's version for Python
	pictures []string               // from two different classes, if there are so many
}

// read finds the Folder's format, and adds the images of a split.
func (b *builder) read(split Split) error {
	info, err := fs.Stat(b.FS, ".")
	if err != nil {
		return fmt.Errorf("%s: %w; %s", b.Name, pathless(err), sought)
	}
	if !info.IsDir() {
		return b.readAlone(split)
	}
	var s survey
	if err := b.look(&s, ".", 0); err != nil {
		return err
	}
	var fits []string
	if len(s.pictures) > 1 { // pictures in one folder may only illustrate the data
		fits = append(fits, fmt.Sprintf("pictures by class (%q)", s.pictures[0]))
	}
	packed := -1
	for i, files := range s.files {
		if files != nil {
			fits, packed = append(fits, fmt.Sprintf("%s files (%q)", formats[i].name, files[0])), i
		}
	}
	switch {
	case len(fits) > 1:
		return fmt.Errorf("%s holds more than one data set: %s; give each a folder of its own", b.Name, strings.Join(fits, " and "))
	case packed >= 0:
		return formats[packed].read(b, s.files[packed], split)
	case fits == nil && s.pickle != "":
		return b.fault(s.pickle, errPickled)
	}
	return b.readTree(split)
}

// readAlone reads a Folder that is one file. Whatever its name says, it is all that the user asks for.
func (b *builder) readAlone(split Split) error {
	dir, file := filepath.Split(b.Name)
	for _, f := range formats {
		if f.alone && f.owns(strings.ToLower(file)) {
			if split != Train {
				return b.unsplit()
			}
			b.Folder = Dir(filepath.Clean(dir))
			return f.read(b, []string{file}, "")
		}
	}
	if pickleName.MatchString(file) {
		return b.fault(".", errPickled)
	}
	return fmt.Errorf("%s is neither a folder nor a Parquet or CIFAR file; %s", b.Name, sought)
}

func (b *builder) look(s *survey, dir string, depth int) error {
	l, err := b.list(dir)
	defer l.claim.Release()
	if depth > 0 && errors.Is(err, fs.ErrPermission) { // it is reported if it turns out to be a class
		return context.Cause(b.ctx)
	}
	for _, file := range l.files {
		s.add(path.Join(dir, file), depth)
	}
	for _, folder := range l.folders {
		if err == nil && depth < surveyDepth {
			err = b.look(s, path.Join(dir, folder), depth+1)
		}
	}
	return err
}

func (s *survey) add(file string, depth int) {
	name := strings.ToLower(path.Base(file))
	if picture.Named(name) {
		if depth > 0 && (s.pictures == nil || len(s.pictures) == 1 && classOf(s.pictures[0]) != classOf(file)) {
			s.pictures = append(s.pictures, file)
		}
		return
	}
	if pickleName.MatchString(name) {
		s.pickle = file
	}
	for i, f := range formats {
		if !f.owns(name) {
			continue
		}
		switch files := s.files[i]; {
		case files == nil || depth < strings.Count(files[0], "/"):
			s.files[i] = []string{file}
		case depth == strings.Count(files[0], "/"):
			s.files[i] = append(files, file)
		}
	}
}

// classOf returns the folder that would be the class of a picture.
func classOf(file string) string {
	top, _, _ := strings.Cut(file, "/")
	if splitWord(top) != "" {
		return path.Dir(file)
	}
	return top
}
