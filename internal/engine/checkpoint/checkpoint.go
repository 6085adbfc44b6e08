package checkpoint

import (
	"errors"
	"fmt"
	"io/fs"
	"sync"

	"github.com/zeroshard/zeroshard/device"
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
	return &Checkpoint{Manifest: m, Version: version, folder: f, open: map[int]Handle{}}, nil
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
