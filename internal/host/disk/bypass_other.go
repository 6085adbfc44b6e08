//go:build !linux && !darwin && !windows

package disk

import "os"

// Flag is for os.OpenFile.
const Flag = 0

// Bypass leaves the file as it is.
func Bypass(*os.File) {}
