package hostmem

import "golang.org/x/sys/unix"

// preferHugePages spares a kernel that streams through b most of its TLB misses. It is only advice.
func preferHugePages(b []byte) {
	const hugePage = 2 << 20
	if len(b) >= hugePage {
		_ = unix.Madvise(b, unix.MADV_HUGEPAGE)
	}
}
