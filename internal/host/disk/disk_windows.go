package disk

import (
	"os"

	"golang.org/x/sys/windows"
)

// Windows does by flags of os.OpenFile what other systems do to a file that is open.
const unbuffered, deleteOnClose = windows.O_FILE_FLAG_NO_BUFFERING, windows.O_FILE_FLAG_DELETE_ON_CLOSE

func bypassCache(*os.File) {}

func grow(f *os.File, offset, n int64) error { return f.Truncate(offset + n) }
