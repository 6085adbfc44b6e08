package checkpoint

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"
	"sync"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// A Checkpoint is one save, open for reading from any goroutine. If another save replaces it meanwhile, a read gives
// either this save's values or an error that says so.
type Checkpoint struct {
	Manifest
	Version int // of its format

	folder Folder
	mu     sync.Mutex
	open   map[int]Handle // by rank
}

// Open reads and checks the manifest. Its error wraps fs.ErrNotExist if there is none, and no other error in reading does.
func (f Folder) Open() (*Checkpoint, error) {
	m, err := f.readManifest()
	if errors.Is(err, fs.ErrNotExist) {
		return nil, fmt.Errorf("there is no checkpoint in %s: %w", f.Path, err)
	}
	if err != nil {
		return nil, err
	}
	return &Checkpoint{Manifest: m, Version: m.version(), folder: f, open: map[int]Handle{}}, nil
}

// Close closes the files, which a later read opens again. Close any Stream first.
func (c *Checkpoint) Close() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, file := range c.open {
		_ = file.Close()
	}
	clear(c.open)
}

// Bytes returns the size of all the ranks' files.
func (c *Checkpoint) Bytes() (total int64) {
	for _, f := range c.Files {
		total += f.Size
	}
	return total
}

// Shared returns the caller's shared state, or nil if it was empty.
func (c *Checkpoint) Shared() ([]byte, error) {
	if c.Files[0].SharedBytes == 0 {
		return nil, nil // and every rank is spared the first one's index
	}
	return c.callersState(0, sharedPlane)
}

// Own returns the state that the caller had on a rank, or nil if it was empty or there was no such rank.
func (c *Checkpoint) Own(rank int) ([]byte, error) {
	if rank < 0 || rank >= len(c.Files) {
		return nil, nil
	}
	return c.callersState(rank, ownPlane)
}

func (c *Checkpoint) callersState(rank, plane int) ([]byte, error) {
	whole := Span{callers, plane, 0, c.Files[rank].callersBytes(plane)}
	var pieces []piece
	err := c.scan(rank, func(p piece) {
		if p.Param == callers && p.Plane == plane {
			pieces = append(pieces, p)
		}
	})
	if err != nil || whole.Hi == 0 {
		return nil, err
	}
	stream, err := c.stream([]Span{whole}, pieces)
	if err != nil {
		return nil, err
	}
	defer stream.Close()
	state := make([]byte, whole.Hi)
	if err := stream.Next(device.Bytes(state)); err != nil {
		return nil, err
	}
	return state, nil
}

// maxOpen is the number of files that a Checkpoint keeps open, which lets it read them even after the next save has
// removed them. Any more are opened for each read.
const maxOpen = 128

// scan reads a rank's index, and calls visit for each of its pieces in the file's order.
func (c *Checkpoint) scan(rank int, visit func(piece)) error {
	file := c.Files[rank]
	buffer, err := allocate(file.Size - file.TailAt + 2*hostmem.Align)
	if err != nil {
		return err
	}
	defer hostmem.Allocator{}.Free(buffer)
	tail, err := c.read(buffer, rank, file.TailAt, file.Size)
	if err != nil {
		return err
	}
	if err := c.checkSum(rank, file.TailAt, tail, file.Checksum); err != nil {
		return err
	}
	if err := c.parseIndex(rank, tail[file.IndexAt-file.TailAt:], visit); err != nil {
		return c.damaged(rank, "%v", err)
	}
	return nil
}

// read returns bytes lo up to hi of a rank's file, as readRange does.
func (c *Checkpoint) read(buffer []byte, rank int, lo, hi int64) ([]byte, error) {
	file, kept, err := c.handle(rank)
	if err != nil {
		return nil, err
	}
	if !kept {
		defer file.Close()
	}
	data, err := readRange(file, buffer, lo, hi)
	if err != nil {
		return nil, c.unreadable(rank, err)
	}
	return data, nil
}

func (c *Checkpoint) handle(rank int) (file Handle, kept bool, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if file, ok := c.open[rank]; ok {
		return file, true, nil
	}
	file, size, err := c.folder.open(c.folder.filePath(c.Save, rank))
	if err != nil {
		return nil, false, c.unreadable(rank, err)
	}
	if want := c.Files[rank].Size; size != want {
		_ = file.Close()
		return nil, false, c.damaged(rank, "it has %d bytes, and was saved with %d", size, want)
	}
	if kept = len(c.open) < maxOpen; kept {
		c.open[rank] = file
	}
	return file, kept, nil
}

func (c *Checkpoint) checkSum(rank int, at int64, data []byte, want uint32) error {
	if crc32.Checksum(data, castagnoli) != want {
		return c.damaged(rank, "the %d bytes at offset %d are not those that were saved", len(data), at)
	}
	return nil
}

func (c *Checkpoint) damaged(rank int, format string, args ...any) error {
	return c.unlessReplaced(fmt.Errorf("%s is damaged: %s", c.folder.filePath(c.Save, rank), fmt.Sprintf(format, args...)))
}

// unreadable hides fs.ErrNotExist, which would tell the caller that there is no checkpoint, and to start afresh.
func (c *Checkpoint) unreadable(rank int, err error) error {
	path := c.folder.filePath(c.Save, rank)
	if errors.Is(err, fs.ErrNotExist) {
		return c.unlessReplaced(fmt.Errorf("%s is missing: a checkpoint needs the files of all %d ranks that saved it", path, len(c.Files)))
	}
	return c.unlessReplaced(fmt.Errorf("reading %s: %w", path, err))
}

func (c *Checkpoint) unlessReplaced(err error) error {
	if now, unread := c.folder.readManifest(); unread == nil && (now.Save != c.Save || !slices.Equal(now.Files, c.Files)) {
		return fmt.Errorf("the checkpoint in %s was replaced by a later save while it was being read: try again", c.folder.Path)
	}
	return err
}
