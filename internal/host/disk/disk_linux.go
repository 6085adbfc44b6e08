package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

const unbuffered, deleteOnClose = 0, 0

// bypassCache comes after opening, where O_DIRECT would fail if the file system lacks it.
func bypassCache(f *os.File) { _, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT) }

func grow(f *os.File, offset, n int64) error {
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
