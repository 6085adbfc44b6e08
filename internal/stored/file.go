package stored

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

	"github.com/zeroshard/zeroshard/internal/system"
)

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
	folder, _ := os.Stat(filepath.Dir(path)) // One that cannot be looked at is the same as nothing.
	source, _ := os.Stat(e.from.Dir)
	switch {
	case !old.Mode().IsRegular():
		return fmt.Errorf("%s is there already, and is not a plain file; choose another --out", path)
	case os.SameFile(folder, source) && filepath.Ext(path) != filepath.Ext(e.Name()):
		return fmt.Errorf("%s may be part of the checkpoint; choose another --out", path)
	case !overwrite:
		return fmt.Errorf("%s is there already; choose another --out, or pass --overwrite", path)
	}
	return nil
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
