package hub

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

var awaitLock = (*flock.Flock).TryLockContext

// add puts a file in its snapshot, calling download unless the cache has its content. If another process is at
// the same work, it waits for that; where the file system has no locks, both do it.
func (c cache) add(ctx context.Context, r remote, download func(*partial) error) (err error) {
	defer func() {
		if _, ok := errors.AsType[*fs.PathError](err); ok {
			err = fmt.Errorf("%w; set HF_HUB_CACHE to a writable folder with room", err)
		}
	}()
	lock := flock.New(filepath.Join(c.root, ".locks", c.folder(), r.etag+".lock"), flock.SetPermissions(0o664))
	if err := os.MkdirAll(filepath.Dir(lock.Path()), 0o777); err != nil {
		return err
	}
	locked, err := awaitLock(lock, ctx, 50*time.Millisecond)
	if err != nil && !system.LacksLocks(err) {
		return err
	}
	defer lock.Close()
	if c.has(r.commit, r.name) {
		return nil
	}
	blob := c.path("blobs", r.etag)
	if !hasSize(blob, r.size) {
		// A process that gets there first removes this one's file, and leaves the blob.
		if err := makeBlob(ctx, blob, r, locked, download); err != nil && !hasSize(blob, r.size) {
			return err
		}
		removeLeftovers(blob, "")
	}
	return link(blob, c.snapshot(r.commit, r.name))
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == size
}

func makeBlob(ctx context.Context, blob string, r remote, locked bool, download func(*partial) error) error {
	p, err := openPartial(ctx, blob, r, locked)
	if err != nil {
		return err
	}
	if err = checkRoom(filepath.Dir(blob), r.size-p.done); err == nil {
		err = download(p)
	}
	if err == nil {
		err = p.finish()
	}
	if err != nil {
		p.pause()
	}
	return err
}

func checkRoom(dir string, size int64) error {
	free, err := system.FreeDisk(dir)
	if err == nil && free < size {
		return fmt.Errorf("it takes %s, and %s has %s free; make room, or set HF_HUB_CACHE to a folder on another disk",
			humanize.IBytes(uint64(size)), dir, humanize.IBytes(uint64(free)))
	}
	return err
}

func link(blob, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	if !isFile(path) { // Another process may be reading through one that it has just made.
		_ = os.Remove(path) // a link whose blob was deleted
	}
	err := os.Symlink(filepath.Join("..", "..", "blobs", filepath.Base(blob)), path)
	if err == nil || isFile(path) {
		return nil
	}
	return os.Rename(blob, path) // Where there are no links, as is usual on Windows, snapshots hold the files.
}
