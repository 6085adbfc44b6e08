package disk

import (
	"os"

	"golang.org/x/sys/windows"
)

// Flag is for os.OpenFile.
const Flag = windows.O_FILE_FLAG_NO_BUFFERING

// Bypass has nothing to add to Flag.
func Bypass(*os.File) {}
