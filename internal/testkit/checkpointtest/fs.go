// Package checkpointtest has a file system in memory that fails on demand, and forgets what was not synced.
package checkpointtest

import (
	"errors"
	"io"
	"io/fs"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"unsafe"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// An FS is a checkpoint.FS for any number of goroutines. It starts with nothing but the root folder.
type FS struct {
	mu            sync.Mutex
	live, durable map[string]*node // by absolute path
	faults
	handles, bytesRead atomic.Int64
}

type node struct{ data, synced []byte }

// New returns an empty file system.
func New() *FS { return &FS{live: map[string]*node{}, durable: map[string]*node{}} }

// MkdirAll implements checkpoint.FS.
func (f *FS) MkdirAll(dir string) error {
	return f.call("mkdir", dir, func(dir string) error {
		for ; !exists(f.live, dir); dir = filepath.Dir(dir) {
			f.live[dir] = new(node)
		}
		return nil
	})
}

// List implements checkpoint.FS.
func (f *FS) List(dir string) (names []string, err error) {
	err = f.call("list", dir, func(dir string) error {
		for _, path := range slices.Sorted(maps.Keys(f.live)) {
			if filepath.Dir(path) == dir {
				names = append(names, filepath.Base(path))
			}
		}
		return f.need(dir)
	})
	return names, err
}

// SyncDir implements checkpoint.FS.
func (f *FS) SyncDir(dir string) error {
	return f.call("sync", dir, func(dir string) error {
		f.settle(func(path string) bool { return filepath.Dir(path) == dir })
		return f.need(dir)
	})
}

// Create implements checkpoint.FS.
func (f *FS) Create(path string) (checkpoint.Handle, error) {
	n := new(node)
	err := f.call("create", path, func(path string) error {
		if exists(f.live, path) {
			return fs.ErrExist
		}
		if err := f.need(filepath.Dir(path)); err != nil {
			return err
		}
		f.live[path] = n
		return nil
	})
	return f.newHandle(path, n, err)
}

// Open implements checkpoint.FS.
func (f *FS) Open(path string) (checkpoint.Handle, error) {
	var n *node
	err := f.call("open", path, func(path string) error {
		n = f.live[path]
		return f.need(path)
	})
	return f.newHandle(path, n, err)
}

// Rename implements checkpoint.FS.
func (f *FS) Rename(from, to string) error {
	return f.call("rename", from, func(from string) error {
		if err := f.need(from); err != nil {
			return err
		}
		f.live[absolute(to)] = f.live[from]
		delete(f.live, from)
		return nil
	})
}

// Remove implements checkpoint.FS.
func (f *FS) Remove(path string) error {
	return f.call("remove", path, func(path string) error {
		defer delete(f.live, path)
		return f.need(path)
	})
}

// ReadFile returns a copy of a file's contents, or nil if there is no such file. It is not a call that can fail.
func (f *FS) ReadFile(path string) []byte {
	f.mu.Lock()
	defer f.mu.Unlock()
	if n := f.live[absolute(path)]; n != nil {
		return slices.Clone(n.data)
	}
	return nil
}

// WriteFile puts a new file, durably, into a folder that exists. It is not a call that can fail.
func (f *FS) WriteFile(path string, data []byte) {
	f.mu.Lock()
	defer f.mu.Unlock()
	n := &node{data: slices.Clone(data), synced: slices.Clone(data)}
	f.live[absolute(path)], f.durable[absolute(path)] = n, n
}

func (f *FS) need(path string) error {
	if !exists(f.live, path) {
		return fs.ErrNotExist
	}
	return nil
}

func exists(entries map[string]*node, path string) bool {
	return entries[path] != nil || path == filepath.Dir(path)
}

func absolute(path string) string {
	path, _ = filepath.Abs(path) // It fails only without a working directory.
	return path
}

// Handles returns the number of files that are open.
func (f *FS) Handles() int { return int(f.handles.Load()) }

// BytesRead returns the bytes that all reads so far have returned.
func (f *FS) BytesRead() int64 { return f.bytesRead.Load() }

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
	f.handles.Add(1)
	return handle{n, f, path}, nil
}

func (h handle) ReadAt(p []byte, offset int64) (int, error) {
	return h.transfer("read", p, offset, func(p []byte) int {
		n := copy(p, h.data[min(offset, int64(len(h.data))):])
		h.fs.bytesRead.Add(int64(n))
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
	h.fs.handles.Add(-1)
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
