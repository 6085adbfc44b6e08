//go:build unix && !linux

package disk

import (
	"os"
	"runtime"

	"golang.org/x/sys/unix"
)

const unbuffered, deleteOnClose = 0, 0

// bypassCache turns on macOS's nearest thing to direct I/O, and leaves the file as it is elsewhere.
func bypassCache(f *os.File) {
	const noCache = 48 // F_NOCACHE
	if runtime.GOOS == "darwin" {
		_, _ = unix.FcntlInt(f.Fd(), noCache, 1)
	}
}

func grow(f *os.File, offset, n int64) error { return f.Truncate(offset + n) }
