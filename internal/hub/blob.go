package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"

	"github.com/zeroshard/zeroshard/internal/system"
)

// incomplete ends the name of a file that is being written, as in huggingface_hub.
const incomplete = ".incomplete"

// add puts a file in its snapshot, calling download unless the cache has its content. If another process is at
// the same work, it waits for that.
func (c cache) add(ctx context.Context, r remote, download func(io.Writer) error) (err error) {
	defer func() {
		if _, ok := errors.AsType[*fs.PathError](err); ok {
			err = fmt.Errorf("%w; set HF_HUB_CACHE to a writable folder with room", err)
		}
	}()
	lock := flock.New(filepath.Join(c.root, ".locks", c.folder(), r.etag+".lock"), flock.SetPermissions(0o664))
	if err := os.MkdirAll(filepath.Dir(lock.Path()), 0o777); err != nil {
		return err
	}
	if _, err := lock.TryLockContext(ctx, 50*time.Millisecond); err != nil {
		return err
	}
	defer lock.Close()
	if c.has(r.commit, r.name) {
		return nil
	}
	blob := c.path("blobs", r.etag)
	if info, err := os.Stat(blob); err != nil || info.Size() != r.size {
		if err := makeRoom(blob, r.size); err != nil {
			return err
		}
		if err := writeWhole(blob, download); err != nil {
			return err
		}
	}
	return link(blob, c.snapshot(r.commit, r.name))
}

// makeRoom removes what killed downloads of a blob have left, and checks that it will fit.
func makeRoom(blob string, size int64) error {
	dir, etag := filepath.Split(blob)
	entries, _ := os.ReadDir(dir) // There may be none yet.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), etag) && strings.HasSuffix(entry.Name(), incomplete) {
			_ = os.Remove(dir + entry.Name()) // One that stays is never read.
		}
	}
	free, err := system.FreeDisk(dir)
	if err == nil && free < size {
		return fmt.Errorf("it takes %s, and %s has %s free; make room, or set HF_HUB_CACHE to a folder on another disk",
			humanize.IBytes(uint64(size)), dir, humanize.IBytes(uint64(free)))
	}
	return err
}

// writeWhole makes a file wholly or not at all. It writes under a name of its own, since locks do not hold on every
// shared file system.
func writeWhole(path string, write func(io.Writer) error) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	file, err := os.Create(path + "." + rand.Text()[:8] + incomplete) // Unlike os.CreateTemp, this leaves the mode to the umask.
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(system.NewWriter(file)); err != nil {
		return err
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}

func link(blob, path string) error {
	if err := os.MkdirAll(filepath.Dir(path), 0o777); err != nil {
		return err
	}
	_ = os.Remove(path) // a link whose blob was deleted
	err := os.Symlink(filepath.Join("..", "..", "blobs", filepath.Base(blob)), path)
	if err == nil || isFile(path) {
		return nil
	}
	return os.Rename(blob, path) // Where there are no links, as is usual on Windows, snapshots hold the files.
}
