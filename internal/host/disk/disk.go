// Package disk has temporary files, and direct I/O, which keeps large files out of the page cache: a cgroup counts that
// against its limit.
package disk

import (
	"crypto/rand"
	"errors"
	"os"
	"path/filepath"
)

// CreateTemp makes a file in dir that the system deletes however the process ends. Flags are for os.OpenFile. The
// extension tells its purpose in error messages. Closing the file frees its space.
func CreateTemp(dir, extension string, flags int) (*os.File, error) {
	path := filepath.Join(dir, "zeroshard-"+rand.Text()+extension)
	f, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE|os.O_EXCL|deleteOnClose|flags, 0o600)
	if err != nil || deleteOnClose != 0 {
		return f, err
	}
	if err := os.Remove(path); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

// A Direct is a file that is open for direct I/O, if its file system has that. The address, length and offset of each
// read or write must be multiples of hostmem.Align.
type Direct struct{ *os.File }

// OpenDirect takes the flags of os.OpenFile.
func OpenDirect(path string, flags int) (Direct, error) {
	return direct(os.OpenFile(path, flags|unbuffered, 0o666))
}

// CreateDirectTemp is CreateTemp for direct I/O.
func CreateDirectTemp(dir, extension string) (Direct, error) {
	return direct(CreateTemp(dir, extension, unbuffered))
}

func direct(f *os.File, err error) (Direct, error) {
	if err == nil {
		bypassCache(f)
	}
	return Direct{f}, err
}

// Size returns the file's length.
func (f Direct) Size() (int64, error) {
	info, err := f.Stat()
	if err != nil {
		return 0, err
	}
	return info.Size(), nil
}

// Grow lengthens the file by n bytes at offset, its end, and sets their space aside if the file system can.
func (f Direct) Grow(offset, n int64) error { return grow(f.File, offset, n) }
