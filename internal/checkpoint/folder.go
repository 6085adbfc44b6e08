package checkpoint

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
)

// A Folder is where a checkpoint is, or will be.
type Folder struct {
	Path string
	FS   FS // nil for the system's
}

func (f Folder) fs() FS {
	if f.FS == nil {
		return systemFS{}
	}
	return f.FS
}

func (f Folder) manifestPath() string { return filepath.Join(f.Path, "manifest.json") }

func (f Folder) draftPath(save int) string {
	return filepath.Join(f.Path, fmt.Sprintf("save-%06d-manifest.partial", save))
}

func (f Folder) filePath(save, rank int) string {
	return filepath.Join(f.Path, fmt.Sprintf("save-%06d-rank-%05d.arrow", save, rank))
}

var ourName = regexp.MustCompile(`^save-(\d{6,16})-(?:rank-\d{5,6}\.arrow|manifest\.partial)$`)

// saves returns the paths of the files that have a name of ours, by the number of their save.
func (f Folder) saves() (map[int][]string, error) {
	names, err := f.fs().List(f.Path)
	saves := map[int][]string{}
	for _, name := range names {
		if match := ourName.FindStringSubmatch(name); match != nil {
			save, _ := strconv.Atoi(match[1]) // of at most 16 digits
			saves[save] = append(saves[save], filepath.Join(f.Path, name))
		}
	}
	return saves, err
}

// readManifest wraps fs.ErrNotExist if there is none.
func (f Folder) readManifest() (Manifest, error) {
	path := f.manifestPath()
	file, size, err := f.open(path)
	if err != nil {
		return Manifest{}, err
	}
	defer file.Close()
	if size > maxManifestBytes {
		return Manifest{}, fmt.Errorf("%s is larger than a checkpoint's manifest may be (%d MiB)", path, maxManifestBytes>>20)
	}
	var b block
	defer b.free()
	text, err := b.read(file, 0, size)
	if err != nil {
		return Manifest{}, fmt.Errorf("reading %s: %w", path, err)
	}
	m, err := decode(text)
	if err != nil {
		return Manifest{}, fmt.Errorf("%s %w", path, err)
	}
	return m, nil
}

func (f Folder) open(path string) (file Handle, size int64, err error) {
	if file, err = f.fs().Open(path); err != nil {
		return nil, 0, err
	}
	if size, err = file.Size(); err != nil {
		_ = file.Close()
		return nil, 0, err
	}
	return file, size, nil
}
