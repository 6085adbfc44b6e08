package system

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
)

// FreeDisk returns how many bytes this user can write in a folder, which need not exist yet.
func FreeDisk(dir string) (int64, error) {
	v, err := volumeFor(dir)
	return v.free, err
}

// InMemory reports whether files in a folder, which need not exist yet, are really kept in memory: on Linux's tmpfs
// or ramfs. Other systems' RAM disks pass for disks.
func InMemory(dir string) (bool, error) {
	v, err := volumeFor(dir)
	return v.inMemory, err
}

// Volume names the file system of a folder, which need not exist yet, among those of this machine.
func Volume(dir string) (string, error) {
	v, err := volumeFor(dir)
	return v.name, err
}

type volume struct {
	name     string
	free     int64
	inMemory bool
}

func volumeFor(dir string) (volume, error) {
	v, err := volumeOf(Nearest(dir))
	if err != nil {
		return volume{}, fmt.Errorf("examining the disk of %s: %w", dir, err)
	}
	return v, nil
}

// Nearest returns dir, or the closest of its ancestors that exists.
func Nearest(dir string) string {
	if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || filepath.Dir(dir) == dir {
		return dir
	}
	return Nearest(filepath.Dir(dir))
}

// LacksLocks reports whether an error of package flock means that the file system cannot lock a file that it has opened.
// Clusters' file systems say so in many ways: ENOSYS on Lustre, ENOLCK on NFS, and codes of their own.
func LacksLocks(err error) bool {
	_, unopened := errors.AsType[*fs.PathError](err)
	_, refused := errors.AsType[syscall.Errno](err)
	return refused && !unopened
}

// dirtyBytes is the most that a writer leaves in the page cache.
const dirtyBytes = 16 << 20

// NewWriter returns a writer to file that, on Linux, puts its pages on the disk and drops them as it goes. A cgroup
// counts the page cache against its limit, and cannot reclaim pages that are still dirty. The caller must still Sync.
func NewWriter(file *os.File) io.Writer { return &writer{file: file} }

type writer struct {
	file  *os.File
	dirty int
}

func (w *writer) Write(p []byte) (written int, err error) {
	for written < len(p) && err == nil {
		var n int
		n, err = w.file.Write(p[written:min(len(p), written+dirtyBytes-w.dirty)])
		written, w.dirty = written+n, w.dirty+n
		if err == nil && w.dirty == dirtyBytes {
			w.dirty, err = 0, dropPages(w.file)
		}
	}
	return written, err
}
