package system

import (
	"io"
	"os"
)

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
