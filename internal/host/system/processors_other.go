//go:build !linux

package system

import "io/fs"

func bound(int) []int { return nil }

func inode(fs.FS, string) uint64 { return 0 }
