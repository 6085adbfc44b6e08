package system

import (
	"io/fs"
	"syscall"

	"golang.org/x/sys/unix"
)

// bound returns nil if the system will not say.
func bound(pid int) (processors []int) {
	var set unix.CPUSet
	if unix.SchedGetaffinity(pid, &set) != nil {
		return nil
	}
	for i, n := 0, set.Count(); len(processors) < n; i++ {
		if set.IsSet(i) {
			processors = append(processors, i)
		}
	}
	return processors
}

// inode returns 0 if there is none.
func inode(root fs.FS, name string) uint64 {
	if info, err := fs.Stat(root, name); err == nil {
		if stat, ok := info.Sys().(*syscall.Stat_t); ok {
			return stat.Ino
		}
	}
	return 0
}
