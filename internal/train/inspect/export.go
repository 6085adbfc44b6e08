package inspect

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/natefinch/atomic"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/host/system"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// An Export is weights as one file. The caller must Close it.
type Export struct {
	Name  string // under which loaders look for the file
	Count Count  // of what it holds
	Note  string // on where the weights are from, unless they are a finished run's
	// Write streams the file, a piece of a tensor at a time.
	Write func(context.Context, io.Writer) error
	Close func()

	// protect refuses to have a file replaced that Write may be reading.
	protect func(path string) error
}

// OpenExport returns the export of a folder's checkpoint or, if it has none, of the weights that a run wrote there.
func OpenExport(dir string, precision device.DType) (*Export, error) {
	if !rundir.HasCheckpoint(dir) && !rundir.Has(dir, checkpoint.ManifestName) {
		for _, name := range []string{rundir.Weights, rundir.AdapterWeights} {
			if rundir.Has(dir, name) {
				return exportResults(filepath.Join(dir, name), precision)
			}
		}
	}
	c, err := Open(dir)
	if err != nil {
		return nil, err
	}
	e, err := c.Export(precision)
	if err != nil {
		c.Close()
		return nil, err
	}
	if !rundir.Has(dir, rundir.Summary) {
		e.Note = c.provenance()
	}
	return e, nil
}

// Path returns where the file goes if out is asked for: there, or under its Name if that is a folder.
func (e *Export) Path(out string) string {
	if info, err := os.Stat(out); err == nil && info.IsDir() {
		return filepath.Join(out, e.Name)
	}
	return out
}

// WriteFile writes the file wholly or not at all, and returns its size. It replaces another only if told to, even one
// that appears in the meantime.
func (e *Export) WriteFile(ctx context.Context, path string, overwrite bool) (size int64, err error) {
	if err := e.mayWrite(path, overwrite); err != nil {
		return 0, err
	}
	// Unlike os.CreateTemp, this leaves the mode to the umask.
	draft := draftIn(filepath.Dir(path))
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return 0, unwritable(path, err)
	}
	defer os.Remove(draft)
	write := func(w io.Writer) error { return e.Write(ctx, w) }
	if err := system.Fill(file, write, func(err error) error { return unwritable(path, err) }); err != nil {
		return 0, err
	}
	info, err := os.Stat(draft)
	if err != nil {
		return 0, unwritable(path, err)
	}
	if os.Link(draft, path) == nil { // which never replaces
		return info.Size(), nil
	}
	// Either there is a file, or the file system has no links.
	if err := e.mayWrite(path, overwrite); err != nil {
		return 0, err
	}
	return info.Size(), unwritable(path, atomic.ReplaceFile(draft, path))
}

func (e *Export) mayWrite(path string, overwrite bool) error {
	old, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return unwritable(path, err)
	}
	if !old.Mode().IsRegular() {
		return fmt.Errorf("%s is there already, and is not a plain file; choose another --out", path)
	}
	if err := e.protect(path); err != nil || overwrite {
		return err
	}
	return fmt.Errorf("%s is there already; choose another --out, or pass --overwrite", path)
}

// draftIn returns a new path for what is not whole yet.
func draftIn(dir string) string { return filepath.Join(dir, "zeroshard-"+rand.Text()+".partial") }

func sameFile(a, b string) bool {
	first, _ := os.Stat(a) // One that cannot be looked at is the same as nothing.
	second, _ := os.Stat(b)
	return os.SameFile(first, second)
}

func unwritable(path string, err error) error {
	if err == nil {
		return nil
	}
	if ofDraft, ok := errors.AsType[*fs.PathError](err); ok {
		err = ofDraft.Err
	}
	return fmt.Errorf("cannot write %s (%w); choose an --out in a folder that is writable and has room", path, err)
}
