// Package disk times plain direct I/O, which is as fast as offloading or saving could be.
package disk

import (
	"cmp"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/zeroshard/zeroshard/internal/host/disk"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// The disk alone is given so many blocks at once, which take no more memory than a save may.
const (
	blockBytes = 1 << 20
	depth      = 8
)

// Times are the seconds that direct I/O takes to write a new file durably, to read it, and to copy it.
type Times struct{ Write, Read, Copy float64 }

// Time moves so many bytes through files in a folder, and removes those.
func Time(dir string, size int64) (t Times, err error) {
	var files [2]disk.Direct
	for i, name := range []string{"original", "copy"} {
		path := filepath.Join(dir, name)
		if files[i], err = disk.OpenDirect(path, os.O_RDWR|os.O_CREATE|os.O_EXCL); err != nil {
			return t, err
		}
		defer os.Remove(path)
		defer files[i].Close()
	}
	if t.Write, err = timeCopy(nil, &files[0], size); err != nil {
		return t, err
	}
	if t.Read, err = timeCopy(&files[0], nil, size); err != nil {
		return t, err
	}
	t.Copy, err = timeCopy(&files[0], &files[1], size)
	return t, err
}

// timeCopy moves some bytes, in whole blocks. With no source they are random, and with no sink they are dropped.
func timeCopy(source, sink *disk.Direct, size int64) (seconds float64, err error) {
	blocks := hostmem.Allocator{}.Allocate(depth * blockBytes)
	defer hostmem.Allocator{}.Free(blocks)
	_, _ = rand.NewChaCha8([32]byte{}).Read(blocks) // It never fails.

	start := time.Now()
	if sink != nil {
		if err := sink.Grow(0, size+blockBytes); err != nil {
			return 0, err
		}
	}
	var workers errgroup.Group
	var taken atomic.Int64
	next := func() int64 { return taken.Add(blockBytes) - blockBytes }
	for i := range depth {
		block := blocks[i*blockBytes:][:blockBytes]
		workers.Go(func() (err error) {
			for at := next(); at < size && err == nil; at = next() {
				if source != nil {
					_, err = source.ReadAt(block, at)
				}
				if sink != nil && err == nil {
					_, err = sink.WriteAt(block, at)
				}
			}
			return err
		})
	}
	if err = workers.Wait(); sink != nil {
		err = cmp.Or(err, sink.Sync())
	}
	return time.Since(start).Seconds(), err
}
