package system

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
)

// FreeDisk returns how many bytes this user can write in a folder, which need not exist yet.
func FreeDisk(dir string) (int64, error) {
	v, err := volumeFor(dir)
	return v.free, err
}

// InMemory reports whether files in a folder, which need not exist yet, are really kept in memory: on Linux's tmpfs
// or ramfs. Other systems' RAM disks pass for disks.
func InMemory(dir string) (bool, error) {
	v, err := volumeFor(dir)
	return v.inMemory, err
}

// Volume names the file system of a folder, which need not exist yet, among those of this machine.
func Volume(dir string) (string, error) {
	v, err := volumeFor(dir)
	return v.name, err
}

type volume struct {
	name     string
	free     int64
	inMemory bool
}

func volumeFor(dir string) (volume, error) {
	v, err := volumeOf(nearest(dir))
	if err != nil {
		return volume{}, fmt.Errorf("examining the disk of %s: %w", dir, err)
	}
	return v, nil
}

// nearest returns dir, or the closest of its ancestors that exists.
func nearest(dir string) string {
	for {
		parent := filepath.Dir(dir)
		if _, err := os.Stat(dir); !errors.Is(err, fs.ErrNotExist) || parent == dir {
			return dir
		}
		dir = parent
	}
}
