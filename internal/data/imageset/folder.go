// Package imageset finds labelled images in a folder, and reads them on demand.
//
// The formats are IDX, CIFAR's binary files, Parquet, and folders of pictures by class. Opening any of them makes a
// record of each image: its pixels, its JPEG or PNG bytes, or the path of its file. The records lie end to end in a
// spool, which is a nameless file unless it is small. Memory holds twelve bytes an image: a label, and where its
// record ends.
package imageset

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"unicode"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

// A Split is the part of a data set that is for training or for testing.
type Split string

// The splits. Test is the data for validation if there is any, since published test data often has no labels.
const (
	Train Split = "train"
	Test  Split = "test"
)

// ErrNoSplit is wrapped by the error for a split that the data does not have.
var ErrNoSplit = errors.New("no such split")

type noSplit struct{ error }

func (noSplit) Is(target error) bool { return target == ErrNoSplit }

// TooLarge is wrapped by the error for data that cannot be read within Options.Memory. It says how much would do.
type TooLarge = memlimit.TooLarge

// Options say how to read data.
type Options struct {
	Classes int      // labels must be below it; 0 for any
	Names   []string // the model's classes, to which named classes are matched; nil to take the data's own
	// Order is the classes that some weights were trained on, if Names is nil. Data that names its classes by those
	// numbers takes their order, instead of that of their values.
	Order   []string
	Scratch string       // a folder for a nameless file, made only if one is needed; "" for the system's
	Memory  int64        // the most heap that reading may take; 0 for any
	Note    func(string) // for what the user should know, such as files that were passed over; may be nil
	// Checking hears how many pictures have been decoded, from one goroutine at a time. It may be nil.
	Checking func(done, total int)

	heldOut bool // the labels are for a model that has its classes already
}

// A Folder holds a data set.
type Folder struct {
	Name string // for messages
	FS   fs.FS  // whose files are also io.ReaderAts
}

// Dir returns the Folder at a path, which may also be that of one Parquet or CIFAR file.
func Dir(path string) Folder { return Folder{path, dirFS(path)} }

// Open reads one split, which the caller must Close. Data with no named splits is all Train.
// Every image is read once, so that a broken one or a bad label is reported, by file, before any is used.
// But a picture that is too large for Options.Memory is only measured and noted, so that [Set.Heap] can say what the whole
// set takes. To Load it fails. The context also bounds the Set's Loads.
func (f Folder) Open(ctx context.Context, split Split, options Options) (*Set, error) {
	s := &store{Folder: f, ctx: ctx, records: spool{dir: options.Scratch}, memory: memlimit.Limit{Bytes: options.Memory}}
	b := &builder{store: s, options: options, labelMap: newLabelMap(options), index: s.memory.Claim()}
	err := b.read(split)
	if err == nil {
		err = b.finish()
	}
	if err != nil {
		_ = s.records.close() // nothing of it is wanted
		return nil, err
	}
	return &Set{s, len(s.labels), func(i int) int { return i }}, nil
}

// OpenHeldOut opens the Test split, or if there is none, all that the Folder has.
func (f Folder) OpenHeldOut(ctx context.Context, options Options) (*Set, error) {
	options.heldOut = true
	set, err := f.Open(ctx, Test, options)
	if !errors.Is(err, ErrNoSplit) {
		return set, err
	}
	_, unsplit := errors.AsType[whole](err)
	if set, err = f.Open(ctx, Train, options); err == nil && !unsplit && options.Note != nil {
		options.Note(fmt.Sprintf("%s has no labelled test or validation images, so its training images are taken.", f.Name))
	}
	return set, err
}

// path names a file for a message of one line.
func (f Folder) path(name string) string {
	path := filepath.Join(f.Name, name)
	if strings.ContainsFunc(path, unicode.IsControl) {
		return strconv.Quote(path)
	}
	return path
}

// fault says which file an error is about, if there is one.
func (f Folder) fault(name string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", f.path(name), err)
}

// withFile lends an open file or folder to use, and names it in any error.
func (f Folder) withFile(name string, use func(file fs.File, size int64) error) error {
	file, err := f.FS.Open(name)
	if err != nil {
		return f.fault(name, pathless(err))
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return f.fault(name, pathless(err))
	}
	return f.fault(name, use(file, info.Size()))
}

// pathless drops the path from an error of the file system.
func pathless(err error) error {
	if about, ok := errors.AsType[*fs.PathError](err); ok {
		return about.Err
	}
	return err
}

// dirFS is [os.DirFS], except that it takes names that are not UTF-8, as old archives leave them, and may be a file.
// Its names come only from its own listings.
type dirFS string

func (d dirFS) Open(name string) (fs.File, error)     { return os.Open(filepath.Join(string(d), name)) }
func (d dirFS) Stat(name string) (fs.FileInfo, error) { return os.Stat(filepath.Join(string(d), name)) }
