package checkpoint

import (
	"cmp"
	"errors"
	"io"
	"io/fs"
	"os"
	"runtime"
	"syscall"

	"github.com/natefinch/atomic"

	"github.com/zeroshard/zeroshard/internal/host/disk"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// An FS is the part of a file system that tests break. Its methods and its handles' may be called at the same time.
type FS interface {
	MkdirAll(dir string) error
	List(dir string) (names []string, err error)
	// SyncDir makes the folder's entries durable, but not its files' contents.
	SyncDir(dir string) error
	// Create fails if the file exists.
	Create(path string) (Handle, error)
	Open(path string) (Handle, error)
	Rename(from, to string) error
	Remove(path string) error
}

// A Handle is an open file. Its reads and writes are aligned to hostmem.Align.
type Handle interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Size() (int64, error)
	// Grow sets aside n more bytes at offset, the file's end.
	Grow(offset, n int64) error
	Truncate(size int64) error
	Sync() error
}

type systemFS struct{}

func (systemFS) MkdirAll(dir string) error    { return os.MkdirAll(dir, 0o777) }
func (systemFS) Rename(from, to string) error { return atomic.ReplaceFile(from, to) }
func (systemFS) Remove(path string) error     { return os.Remove(path) }

func (systemFS) List(dir string) ([]string, error) {
	entries, err := os.ReadDir(dir)
	names := make([]string, len(entries))
	for i, entry := range entries {
		names[i] = entry.Name()
	}
	return names, err
}

func (systemFS) SyncDir(dir string) error { return SyncDir(dir) }

// SyncDir makes a folder's entries durable, where the system can.
func SyncDir(dir string) error {
	if runtime.GOOS == "windows" {
		return nil // It cannot sync a folder; there Rename writes through.
	}
	f, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer f.Close()
	if err = f.Sync(); errors.Is(err, syscall.EINVAL) || errors.Is(err, syscall.EROFS) || errors.Is(err, errors.ErrUnsupported) {
		return nil // Nor can read-only file systems, and some network ones.
	}
	return err
}

func (systemFS) Create(path string) (Handle, error) {
	return disk.OpenDirect(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL)
}

func (systemFS) Open(path string) (Handle, error) {
	if info, err := os.Stat(path); err == nil && !info.Mode().IsRegular() { // Opening a pipe would wait for ever.
		return nil, &fs.PathError{Op: "open", Path: path, Err: errors.New("not a regular file")}
	}
	return disk.OpenDirect(path, os.O_RDONLY)
}

// readRange returns bytes lo up to hi of a file, in a buffer that suits direct I/O. That must have room for them,
// rounded out to hostmem.Align at both ends.
func readRange(file Handle, buffer []byte, lo, hi int64) ([]byte, error) {
	first := lo - lo%hostmem.Align
	// The rounded read may pass the end of the file, for which systems have different errors.
	if n, err := file.ReadAt(buffer[:roundUp(hi-first, hostmem.Align)], first); int64(n) < hi-first {
		return nil, cmp.Or(err, io.ErrUnexpectedEOF)
	}
	return buffer[lo-first : hi-first], nil
}

func roundUp(n, unit int64) int64 { return (n + unit - 1) / unit * unit }
