package system

import (
	"cmp"
	"io/fs"
	"os"
	"strconv"
	"syscall"

	"golang.org/x/sys/unix"
)

// peakResident does not use getrusage, whose figure a process inherits from the one that started it.
func peakResident() (int64, error) {
	status, err := os.ReadFile("/proc/self/status")
	if err != nil {
		return 0, err
	}
	kibibytes, err := strconv.ParseInt(field(string(status), "VmHWM:"), 10, 64)
	return kibibytes << 10, err
}

func volumeOf(dir string) (volume, error) {
	var stat unix.Statfs_t
	var folder unix.Stat_t
	err := cmp.Or(unix.Statfs(dir, &stat), unix.Stat(dir, &folder))
	kind := uint32(stat.Type)
	return volume{
		name: strconv.FormatUint(folder.Dev, 10), free: int64(stat.Bavail * uint64(cmp.Or(stat.Frsize, stat.Bsize))),
		inMemory: kind == unix.TMPFS_MAGIC || kind == unix.RAMFS_MAGIC,
	}, err
}

func dropPages(file *os.File) error {
	if err := file.Sync(); err != nil {
		return err
	}
	_ = unix.Fadvise(int(file.Fd()), 0, 0, unix.FADV_DONTNEED) // Clean pages that stay can be reclaimed.
	return nil
}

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
