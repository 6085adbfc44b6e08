package swap

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// bypassCache keeps spilled pages out of the page cache, where they would take the memory that spilling saved.
// A file system without direct I/O refuses, and works as it is.
func bypassCache(f *os.File) { _, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT) }

func (f osFile) Grow(offset, n int64) error {
	for {
		switch err := unix.Fallocate(int(f.Fd()), 0, offset, n); {
		case errors.Is(err, unix.EINTR):
		case errors.Is(err, unix.EOPNOTSUPP):
			return f.Truncate(offset + n)
		default:
			return err
		}
	}
}
