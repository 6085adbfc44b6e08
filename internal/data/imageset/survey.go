package imageset

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"path"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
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

const whatToName = "name a folder that holds IDX files (train-images-idx3-ubyte), CIFAR binary files (data_batch_1.bin, train.bin), " +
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
		return fmt.Errorf("%s: %w; %s", b.Name, pathless(err), whatToName)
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
	return fmt.Errorf("%s is neither a folder nor a Parquet or CIFAR file; %s", b.Name, whatToName)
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

// A listing holds the sorted names in a folder, without what systems and tools hide there. Links count as what they
// lead to, and a broken one as a file.
type listing struct {
	files, folders []string
	claim          memlimit.Claim // to be released
}

func (b *builder) list(dir string) (l listing, err error) {
	l.claim = b.memory.Claim()
	file, err := b.FS.Open(dir)
	if err != nil {
		return l, b.fault(dir, pathless(err))
	}
	defer file.Close()
	folder, ok := file.(fs.ReadDirFile)
	if !ok {
		return l, b.fault(dir, errors.New("it is not a folder"))
	}
	for bytes := int64(0); err == nil; {
		var entries []fs.DirEntry
		entries, err = folder.ReadDir(256)
		for _, entry := range entries {
			b.enter(&l, dir, entry)
			bytes += int64(nameCost + len(entry.Name()))
		}
		if err == nil {
			err = cmp.Or(context.Cause(b.ctx), l.claim.Resize("the list of its files", bytes))
		}
	}
	if !errors.Is(err, io.EOF) {
		l.claim.Release()
		return listing{claim: l.claim}, b.fault(dir, pathless(err))
	}
	slices.Sort(l.files)
	slices.Sort(l.folders)
	return l, nil
}

func (b *builder) enter(l *listing, dir string, entry fs.DirEntry) {
	name, mode := entry.Name(), entry.Type()
	if strings.HasPrefix(name, ".") || slices.Contains(systemFolders, name) {
		return
	}
	if !mode.IsDir() && !mode.IsRegular() {
		if info, err := fs.Stat(b.FS, path.Join(dir, name)); err == nil {
			mode = info.Mode()
		} else {
			mode = 0
		}
	}
	switch {
	case mode.IsDir():
		l.folders = append(l.folders, name)
	case mode.IsRegular(): // a pipe or a device might never end
		l.files = append(l.files, name)
	}
}

var systemFolders = []string{"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
