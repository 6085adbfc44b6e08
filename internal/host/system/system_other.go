//go:build !linux

package system

import (
	"io/fs"
	"os"
)

func bound(int) []int { return nil }

func inode(fs.FS, string) uint64 { return 0 }

func dropPages(*os.File) error { return nil }
