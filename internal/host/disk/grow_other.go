//go:build !linux

package disk

import "os"

// Grow lengthens a file by n bytes at offset, its end.
func Grow(f *os.File, offset, n int64) error { return f.Truncate(offset + n) }
