package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Flag is for os.OpenFile.
const Flag = 0

// Bypass turns on macOS's nearest thing to direct I/O.
func Bypass(f *os.File) { _, _ = unix.FcntlInt(f.Fd(), unix.F_NOCACHE, 1) }
