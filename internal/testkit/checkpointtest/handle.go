package checkpointtest

import (
	"errors"
	"io"
	"slices"
	"unsafe"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// Handles returns the number of files that are open.
func (f *FS) Handles() int {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.handles
}

// BytesRead returns the bytes that all reads so far have returned.
func (f *FS) BytesRead() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.bytesRead
}

// A handle insists on the alignment that direct I/O needs.
type handle struct {
	*node
	fs   *FS
	path string
}

func (f *FS) newHandle(path string, n *node, err error) (checkpoint.Handle, error) {
	if err != nil {
		return nil, err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.handles++
	return handle{n, f, path}, nil
}

func (h handle) ReadAt(p []byte, offset int64) (int, error) {
	return h.transfer("read", p, offset, func(p []byte) int {
		n := copy(p, h.data[min(offset, int64(len(h.data))):])
		h.fs.bytesRead += int64(n)
		return n
	})
}

func (h handle) WriteAt(p []byte, offset int64) (int, error) {
	return h.transfer("write", p, offset, func(p []byte) int {
		h.extend(offset + int64(len(p)))
		return copy(h.data[offset:], p)
	})
}

func (h handle) transfer(op string, p []byte, offset int64, move func([]byte) int) (n int, err error) {
	err = h.fs.call(op, h.path, func(string) error {
		if (uintptr(unsafe.Pointer(unsafe.SliceData(p)))|uintptr(len(p))|uintptr(offset))%hostmem.Align != 0 && len(p) > 0 {
			return errors.New("not aligned for direct I/O")
		}
		if h.fs.failing() {
			p = p[:len(p)/2]
		}
		if n = move(p); n < len(p) {
			return io.EOF
		}
		return nil
	})
	return n, err
}

func (h handle) Size() (size int64, err error) {
	err = h.do("stat", func() { size = int64(len(h.data)) })
	return size, err
}

func (h handle) Grow(offset, n int64) error { return h.do("grow", func() { h.extend(offset + n) }) }
func (h handle) Sync() error                { return h.do("sync", func() { h.synced = slices.Clone(h.data) }) }

func (h handle) Truncate(size int64) error {
	return h.do("truncate", func() {
		h.extend(size)
		h.data = h.data[:size]
	})
}

// Close gives up the handle even if it fails, as the system's does.
func (h handle) Close() error {
	h.fs.mu.Lock()
	h.fs.handles--
	h.fs.mu.Unlock()
	return h.do("close", func() {})
}

func (h handle) do(op string, work func()) error {
	return h.fs.call(op, h.path, func(string) error {
		work()
		return nil
	})
}

func (n *node) extend(size int64) {
	n.data = append(n.data, make([]byte, max(0, size-int64(len(n.data))))...)
}
