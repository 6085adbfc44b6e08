package checkpoint

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
)

// Begin makes the folder durably, removes what a save cut short left in it, and returns the next save's number. It
// refuses a folder whose manifest is another program's or a newer format's.
func (f Folder) Begin() (save int, err error) {
	m, err := f.readManifest()
	damaged := errors.Is(err, errDamaged)
	if errors.Is(err, fs.ErrNotExist) {
		err = f.make()
	}
	if err != nil && !damaged {
		return 0, fmt.Errorf("cannot save to %s (choose another folder): %w", f.Path, err)
	}
	if !damaged { // A damaged checkpoint may yet be rescued, so all stays until a whole one replaces it.
		_ = f.keepOnly(m.Save) // What will not go must not stand in the way of saving.
	}
	taken, err := f.saves()
	for save = m.Save + 1; taken[save] != nil; {
		save++
	}
	return save, err
}

// make syncs every folder above this one, since a save that was cut short may have made any of them.
func (f Folder) make() error {
	if err := f.fs().MkdirAll(f.Path); err != nil {
		return err
	}
	dir, err := filepath.Abs(f.Path)
	for err == nil && dir != filepath.Dir(dir) {
		dir = filepath.Dir(dir)
		if err = f.fs().SyncDir(dir); errors.Is(err, fs.ErrPermission) {
			return nil // not one that we made
		}
	}
	return err
}

// Commit makes m the folder's checkpoint, durably, and then removes other saves' files. If it fails, the checkpoint is
// either the old one or m.
func (f Folder) Commit(m Manifest) error {
	text, err := encode(m)
	if err != nil {
		return fmt.Errorf("cannot save to %s: %w", f.Path, err)
	}
	for rank, file := range m.Files {
		if err := f.checkSize(f.filePath(m.Save, rank), file.Size); err != nil {
			return fmt.Errorf("rank %d's file is not as it wrote it (all ranks must save to one folder that they share): %w", rank, err)
		}
	}
	if err := f.writeDraft(m.Save, text); err != nil {
		return err
	}
	if err := f.fs().SyncDir(f.Path); err != nil { // or the manifest might outlive the names of its files
		return err
	}
	if err := f.fs().Rename(f.draftPath(m.Save), f.manifestPath()); err != nil {
		return err
	}
	if err := f.fs().SyncDir(f.Path); err != nil {
		return err
	}
	// The save is done, whatever stays. Windows keeps a file that a reader has open, and the next save tries again.
	others, _ := f.others(m.Save)
	_ = f.remove(others)
	return nil
}

func (f Folder) checkSize(path string, want int64) error {
	file, size, err := f.open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	if size != want {
		return fmt.Errorf("%s has %d bytes, not %d", path, size, want)
	}
	return nil
}

func (f Folder) writeDraft(save int, text []byte) error {
	var out sink
	if err := out.open(f.fs(), f.draftPath(save)); err != nil {
		return err
	}
	defer out.release()
	if _, err := out.Write(text); err != nil {
		return err
	}
	return out.finish()
}

// Tidy removes the files of saves other than the manifest's. If it cannot read the manifest, it removes nothing.
func (f Folder) Tidy() error {
	m, err := f.readManifest()
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	return f.keepOnly(m.Save)
}

// keepOnly syncs before it removes: until then, a crash could bring an earlier manifest back.
func (f Folder) keepOnly(save int) error {
	others, err := f.others(save)
	if len(others) == 0 {
		return err
	}
	if err := f.fs().SyncDir(f.Path); err != nil {
		return err
	}
	return f.remove(others)
}

func (f Folder) others(save int) (paths []string, err error) {
	saves, err := f.saves()
	for number, files := range saves {
		if number != save {
			paths = append(paths, files...)
		}
	}
	return paths, unlessMissing(err)
}

func (f Folder) remove(paths []string) (err error) {
	for _, path := range paths {
		err = cmp.Or(err, unlessMissing(f.fs().Remove(path)))
	}
	return err
}

func unlessMissing(err error) error {
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	return err
}
