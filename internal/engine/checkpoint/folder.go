package checkpoint

import (
	"fmt"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"

	"github.com/zeroshard/zeroshard/internal/host/hostmem"
)

// ManifestName is that of the file which makes a folder a checkpoint.
const ManifestName = "manifest.json"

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

func (f Folder) manifestPath() string { return filepath.Join(f.Path, ManifestName) }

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

// Stranger returns the name of something in the folder that no save wrote, or "" if there is none but hidden ones.
func (f Folder) Stranger() (string, error) {
	names, err := f.fs().List(f.Path)
	for _, name := range names {
		if name != ManifestName && !ourName.MatchString(name) && !strings.HasPrefix(name, ".") {
			return name, nil
		}
	}
	return "", unlessMissing(err)
}

// SavedBefore reports whether the folder has files of a save after the first, and so once had a manifest.
func (f Folder) SavedBefore() bool {
	saves, _ := f.saves() // A folder that cannot be listed shows none.
	delete(saves, 1)
	return len(saves) > 0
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
	buffer, err := allocate(size + hostmem.Align)
	if err != nil {
		return Manifest{}, err
	}
	defer hostmem.Allocator{}.Free(buffer)
	text, err := readRange(file, buffer, 0, size)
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
