package imageset

import (
	"cmp"
	"context"
	"errors"
	"io"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/memlimit"
)

// A listing holds the sorted names in a folder, without what systems and tools hide there. Links count as what they
// lead to, and a broken one as a file.
type listing struct {
	files, folders []string
	claim          memlimit.Claim // to be released
}

func (b *builder) list(dir string) (l listing, err error) {
	l.claim = b.memory.Claim()
	file, err := b.FS.Open(dir)
	if err != nil {
		return l, b.fault(dir, pathless(err))
	}
	defer file.Close()
	folder, ok := file.(fs.ReadDirFile)
	if !ok {
		return l, b.fault(dir, errors.New("it is not a folder"))
	}
	for bytes := int64(0); err == nil; {
		var entries []fs.DirEntry
		entries, err = folder.ReadDir(256)
		for _, entry := range entries {
			b.enter(&l, dir, entry)
			bytes += int64(nameCost + len(entry.Name()))
		}
		if err == nil {
			err = cmp.Or(context.Cause(b.ctx), l.claim.Resize("the list of its files", bytes))
		}
	}
	if !errors.Is(err, io.EOF) {
		l.claim.Release()
		return listing{claim: l.claim}, b.fault(dir, pathless(err))
	}
	slices.Sort(l.files)
	slices.Sort(l.folders)
	return l, nil
}

func (b *builder) enter(l *listing, dir string, entry fs.DirEntry) {
	name, mode := entry.Name(), entry.Type()
	if strings.HasPrefix(name, ".") || slices.Contains(systemFolders, name) {
		return
	}
	if !mode.IsDir() && !mode.IsRegular() {
		if info, err := fs.Stat(b.FS, path.Join(dir, name)); err == nil {
			mode = info.Mode()
		} else {
			mode = 0
		}
	}
	switch {
	case mode.IsDir():
		l.folders = append(l.folders, name)
	case mode.IsRegular(): // a pipe or a device might never end
		l.files = append(l.files, name)
	}
}

var systemFolders = []string{"__MACOSX", "__pycache__", "@eaDir", "$RECYCLE.BIN", "System Volume Information", "lost+found"}
