package system

import (
	"errors"
	"io/fs"
	"syscall"
)

// LacksLocks reports whether an error of package flock means that the file system cannot lock a file that it has opened.
// Clusters' file systems say so in many ways: ENOSYS on Lustre, ENOLCK on NFS, and codes of their own.
func LacksLocks(err error) bool {
	_, unopened := errors.AsType[*fs.PathError](err)
	_, refused := errors.AsType[syscall.Errno](err)
	return refused && !unopened
}
