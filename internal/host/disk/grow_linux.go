package disk

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Grow lengthens a file by n bytes at offset, its end, and sets their space aside if the file system can.
func Grow(f *os.File, offset, n int64) error {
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
