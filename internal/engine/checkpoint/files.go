package checkpoint

import (
	"errors"
	"fmt"
	"hash/crc32"
	"io/fs"
	"slices"

	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// maxOpen is the number of files that a Checkpoint keeps open, which lets it read them even after the next save has
// removed them. Any more are opened for each read.
const maxOpen = 128

// scan reads a rank's index, and calls visit for each of its pieces in the file's order.
func (c *Checkpoint) scan(rank int, visit func(piece)) error {
	file := c.Files[rank]
	b, err := newBlock(file.Size - file.TailAt + 2*hostmem.Align)
	if err != nil {
		return err
	}
	defer b.free()
	tail, err := c.read(&b, rank, file.TailAt, file.Size)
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

// read returns bytes lo up to hi of a rank's file, in b.
func (c *Checkpoint) read(b *block, rank int, lo, hi int64) ([]byte, error) {
	file, kept, err := c.handle(rank)
	if err != nil {
		return nil, err
	}
	if !kept {
		defer file.Close()
	}
	data, err := b.read(file, lo, hi)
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
