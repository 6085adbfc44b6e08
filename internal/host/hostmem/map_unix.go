//go:build unix

package hostmem

import "golang.org/x/sys/unix"

func commit(size int) []byte {
	b, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_ANON|unix.MAP_PRIVATE)
	if err != nil {
		return nil
	}
	preferHugePages(b)
	return b
}

func reserve(size int) []byte {
	b, _ := unix.Mmap(-1, 0, size, unix.PROT_NONE, unix.MAP_ANON|unix.MAP_PRIVATE)
	return b
}

func release(b []byte) error { return unix.Munmap(b) }
