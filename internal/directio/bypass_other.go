//go:build !linux && !darwin && !windows

package directio

import "os"

// Flag is for os.OpenFile.
const Flag = 0

// Bypass leaves the file as it is.
func Bypass(*os.File) {}
