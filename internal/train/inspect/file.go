package inspect

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/natefinch/atomic"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

// An Export is weights as a safetensors file.
type Export struct{ source }

// A source is where an export's weights are read from.
type source interface {
	// Name returns the one under which loaders look for the file.
	Name() string
	// Count counts what the file holds.
	Count() Count
	// Write streams the file, a piece of a tensor at a time.
	Write(context.Context, io.Writer) error
	Close()
	// protect refuses to have a file replaced that the source may be reading.
	protect(path string) error
}

// Path returns where the file goes if out is asked for: there, or under its Name if that is a folder.
func (e *Export) Path(out string) string {
	if info, err := os.Stat(out); err == nil && info.IsDir() {
		return filepath.Join(out, e.Name())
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
	draft := filepath.Join(filepath.Dir(path), "zeroshard-"+rand.Text()+".partial")
	file, err := os.OpenFile(draft, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o666)
	if err != nil {
		return 0, unwritable(path, err)
	}
	defer os.Remove(draft)
	defer file.Close()
	w := &tally{to: system.NewWriter(file)}
	if err := e.Write(ctx, w); err != nil {
		return 0, cmp.Or(unwritable(path, w.err), err)
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return 0, unwritable(path, err)
	}
	if os.Link(draft, path) == nil { // which never replaces
		return w.bytes, nil
	}
	// Either there is a file, or the file system has no links.
	if err := e.mayWrite(path, overwrite); err != nil {
		return 0, err
	}
	return w.bytes, unwritable(path, atomic.ReplaceFile(draft, path))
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

// A tally counts what is written, and tells the file's errors from those of its producer.
type tally struct {
	to    io.Writer
	bytes int64
	err   error
}

func (t *tally) Write(p []byte) (n int, _ error) {
	n, t.err = t.to.Write(p)
	t.bytes += int64(n)
	return n, t.err
}
