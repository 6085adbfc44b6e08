package hub

import (
	"cmp"
	"context"
	"crypto/rand"
	"crypto/sha1"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"hash"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"time"

	"github.com/dustin/go-humanize"
	"github.com/gofrs/flock"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

var awaitLock = (*flock.Flock).TryLockContext

// add puts a file in its snapshot, downloading it unless the cache has its content. If another process is at
// the same work, it waits for that; where the file system has no locks, both do it.
func (c cache) add(ctx context.Context, r remote, from *client) (err error) {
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
		if err := makeBlob(ctx, blob, r, locked, from); err != nil && !hasSize(blob, r.size) {
			return err
		}
		removeLeftovers(blob, "")
	}
	return link(blob, c.snapshot(r.commit, r.name))
}

func makeBlob(ctx context.Context, blob string, r remote, locked bool, from *client) error {
	p, err := openPartial(ctx, blob, r, locked)
	if err != nil {
		return err
	}
	if err = checkRoom(filepath.Dir(blob), r.size-p.done); err == nil {
		err = from.download(ctx, p)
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

const (
	// incomplete ends the name of a file that is being written, as in huggingface_hub.
	incomplete = ".incomplete"
	// paused ends the name of one that nobody is writing, so that any process may go on with it.
	paused = ".paused" + incomplete
)

// ownName returns a name under which to write a file that no other process uses, since locks do not hold on every
// shared file system.
func ownName(path string) string { return path + "." + rand.Text()[:8] + incomplete }

// A partial is the start of a blob, in a file that this process has to itself.
type partial struct {
	remote
	blob   string
	file   *os.File
	writer io.Writer
	digest hash.Hash // of the bytes so far
	done   int64
}

// openPartial takes over the longest start of a blob that an earlier download left, or begins one. Only the blob's lock
// can tell a killed process's file from a live one's.
func openPartial(ctx context.Context, blob string, r remote, locked bool) (*partial, error) {
	if err := os.MkdirAll(filepath.Dir(blob), 0o777); err != nil {
		return nil, err
	}
	name, best, longest := ownName(blob), "", int64(0)
	for _, path := range leftovers(blob) {
		info, err := os.Lstat(path)
		if err == nil && (locked || path == blob+paused) && info.Mode().IsRegular() && info.Size() > longest && info.Size() <= r.size {
			best, longest = path, info.Size()
		}
	}
	if best != "" {
		_ = os.Rename(best, name) // Another process may have been quicker.
	}
	if locked {
		removeLeftovers(blob, name)
	}
	file, err := os.OpenFile(name, os.O_RDWR|os.O_CREATE, 0o666)
	if errors.Is(err, os.ErrPermission) && os.Remove(name) == nil { // another user's, in a cache that they share
		file, err = os.Create(name)
	}
	if err != nil {
		return nil, err
	}
	p := &partial{remote: r, blob: blob, file: file, writer: system.NewWriter(file), digest: r.newDigest()}
	for err == nil {
		var n int64
		n, err = io.CopyN(p.digest, file, 64<<20)
		p.done, err = p.done+n, cmp.Or(context.Cause(ctx), err)
	}
	if !errors.Is(err, io.EOF) {
		p.pause()
		return nil, err
	}
	return p, nil
}

// leftovers returns the files in which a blob is or was being written.
func leftovers(blob string) (paths []string) {
	dir, etag := filepath.Split(blob)
	entries, _ := os.ReadDir(dir) // Writing there will say what is wrong.
	for _, entry := range entries {
		if strings.HasPrefix(entry.Name(), etag) && strings.HasSuffix(entry.Name(), incomplete) {
			paths = append(paths, dir+entry.Name())
		}
	}
	return paths
}

func removeLeftovers(blob, except string) {
	for _, path := range leftovers(blob) {
		if path != except {
			_ = os.Remove(path) // One that stays only takes room.
		}
	}
}

func (p *partial) append(data []byte) error {
	n, err := p.writer.Write(data)
	p.digest.Write(data[:n])
	p.done += int64(n)
	return err
}

// clear drops bytes that have turned out wrong.
func (p *partial) clear() error {
	p.digest, p.done = p.newDigest(), 0
	_, err := p.file.Seek(0, io.SeekStart)
	return cmp.Or(err, p.file.Truncate(0))
}

// finish makes the file the blob.
func (p *partial) finish() error {
	if err := cmp.Or(p.file.Sync(), p.file.Close()); err != nil {
		return err
	}
	return os.Rename(p.file.Name(), p.blob)
}

// pause leaves what there is to the next download.
func (p *partial) pause() {
	_ = p.file.Close() // The checksum will show what was lost.
	if p.done == 0 || os.Rename(p.file.Name(), p.blob+paused) != nil {
		_ = os.Remove(p.file.Name())
	}
}

// newDigest returns the hash that gives the file's ETag.
func (r remote) newDigest() hash.Hash {
	if len(r.etag) == hex.EncodedLen(sha256.Size) {
		return sha256.New()
	}
	digest := sha1.New()
	fmt.Fprintf(digest, "blob %d\x00", r.size)
	return digest
}
