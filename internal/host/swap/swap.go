// Package swap is the disk tier: one file that has no name, and so vanishes with the process however it ends.
package swap

import (
	"fmt"
	"hash/crc32"
	"io"
	"os"

	"github.com/dustin/go-humanize"

	"github.com/zeroshard/zeroshard/internal/host/disk"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// A File stores blocks whose sizes and addresses are multiples of hostmem.Align. Read, Write and Log may run at any
// time, each on a slot of its own; the other methods run one at a time.
type File struct {
	Disk Disk

	size int64             // of the file
	used int64             // by slots, from the start
	free map[int64][]*Slot // by size

	staging []byte      // for logs
	records chan []byte // its parts that are not in use
}

// A Disk is the part of a file that tests break.
type Disk interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Name() string
	Truncate(size int64) error
	// Grow sets aside n more bytes at offset, so that writing them cannot run out of space.
	Grow(offset, n int64) error
}

// An Error is a failure of a swap file in use, which another disk might not have had.
type Error struct{ error }

func (e *Error) Unwrap() error { return e.error }

// A Slot is the place of one block in a File.
type Slot struct {
	extent
	log     *Slot    // once it has needed one
	records []extent // in that
}

type extent struct {
	offset, size int64
	checksum     uint32
}

// Create makes a swap file in dir, and dir itself if need be.
func Create(dir string) (*File, error) {
	if err := os.MkdirAll(dir, 0o750); err != nil {
		return nil, err
	}
	// In the page cache, spilled pages would take the memory that spilling saved.
	f, err := disk.CreateDirectTemp(dir, ".swap")
	if err != nil {
		return nil, err
	}
	return &File{Disk: f, free: map[int64][]*Slot{}}, nil
}

// Reserve returns a slot for a block of the given size.
func (f *File) Reserve(size int64) (*Slot, error) {
	if free := f.free[size]; len(free) > 0 {
		f.free[size] = free[:len(free)-1]
		return free[len(free)-1], nil
	}
	if err := f.growTo(f.used + size); err != nil {
		return nil, err
	}
	f.used += size
	return &Slot{extent: extent{offset: f.used - size, size: size}}, nil
}

// SetAside makes sure that the file has space for so many bytes of slots in all, of whatever sizes.
func (f *File) SetAside(total int64) error {
	for size, slots := range f.free { // each serves only its own size
		total += size * int64(len(slots))
	}
	return f.growTo(total)
}

func (f *File) growTo(size int64) error {
	if size <= f.size {
		return nil
	}
	if err := f.Disk.Grow(f.size, size-f.size); err != nil {
		_ = f.Disk.Truncate(f.size) // what it did get would leave the disk full
		return &Error{fmt.Errorf("growing swap file %s to %s: %w", f.Disk.Name(), humanize.IBytes(uint64(size)), err)}
	}
	f.size = size
	return nil
}

// Release makes a slot available again.
func (f *File) Release(s *Slot) {
	if s.log != nil {
		f.Release(s.log)
	}
	s.log, s.records, f.free[s.size] = nil, nil, append(f.free[s.size], s)
}

// Write stores a block in its slot.
func (f *File) Write(s *Slot, block []byte) error {
	s.records = nil
	return f.write(&s.extent, block)
}

func (f *File) write(s *extent, block []byte) error {
	s.checksum = checksum(block)
	if _, err := f.Disk.WriteAt(block, s.offset); err != nil {
		return &Error{fmt.Errorf("writing swap file %s: %w", f.Disk.Name(), err)}
	}
	return nil
}

// Read fills block with what was last stored in the slot, or fails.
func (f *File) Read(s *Slot, block []byte) error {
	err := f.read(s.extent, block)
	for i := 0; i < len(s.records) && err == nil; i++ {
		err = f.replay(s.records[i], block)
	}
	return err
}

func (f *File) read(s extent, block []byte) error {
	if _, err := f.Disk.ReadAt(block, s.offset); err != nil {
		return &Error{fmt.Errorf("reading swap file %s: %w", f.Disk.Name(), err)}
	}
	if checksum(block) != s.checksum {
		return &Error{fmt.Errorf("swap file %s is corrupt: the %d bytes at offset %d are not those written", f.Disk.Name(), s.size, s.offset)}
	}
	return nil
}

// Close gives the file's space back to the disk.
func (f *File) Close() error {
	hostmem.Allocator{}.Free(f.staging)
	f.staging = nil
	return f.Disk.Close()
}

// checksum takes IEEE's polynomial, for which Go has wider instructions on x86 than for Castagnoli's: it is four times as fast.
func checksum(block []byte) uint32 { return crc32.ChecksumIEEE(block) }
