package swap

import (
	"os"

	"golang.org/x/sys/unix"
)

// bypassCache is macOS's nearest thing to direct I/O. Without it the file works as it is.
func bypassCache(f *os.File) { _, _ = unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1) }
