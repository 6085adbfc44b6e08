package disk

import (
	"os"

	"golang.org/x/sys/unix"
)

// Flag is for os.OpenFile. O_DIRECT there would fail where the file system lacks it.
const Flag = 0

// Bypass turns on direct I/O, if the file system has it.
func Bypass(f *os.File) { _, _ = unix.FcntlInt(f.Fd(), unix.F_SETFL, unix.O_DIRECT) }
