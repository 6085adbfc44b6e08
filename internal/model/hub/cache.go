package hub

import (
	"cmp"
	"os"
	"path/filepath"
	"strings"
)

// separator stands for a slash in the name of a repository's folder.
const separator = "--"

// A cache is one repository's part of huggingface_hub's cache:
//
//	models--OWNER--NAME/blobs/ETAG             a file's content
//	                    blobs/ETAG*.incomplete the start of that
//	                    snapshots/COMMIT/FILE  a link to a blob
//	                    refs/REVISION          the commit for which a branch or tag last stood
//	                    .no_exist/COMMIT/FILE  empty: the commit has no such file
//	.locks/models--OWNER--NAME/ETAG.lock       held while a blob is made or linked
type cache struct{ root, repo string }

func (c cache) folder() string {
	return "models" + separator + strings.ReplaceAll(c.repo, "/", separator)
}

func (c cache) path(parts ...string) string {
	return filepath.Join(c.root, c.folder(), filepath.Join(parts...))
}

func (c cache) snapshot(commit, file string) string { return c.path("snapshots", commit, file) }

func (c cache) has(commit, file string) bool { return isFile(c.snapshot(commit, file)) }

func (c cache) knownAbsent(commit, file string) bool {
	return isFile(c.path(".no_exist", commit, file))
}

func (c cache) noteAbsent(commit, file string) { note(c.path(".no_exist", commit, file), "") }

// commit returns the commit for which a revision last stood.
func (c cache) commit(revision string) (string, bool) {
	if !commitPattern.MatchString(revision) {
		text, _ := os.ReadFile(c.path("refs", revision)) // One that cannot be read is no commit.
		revision = strings.TrimSpace(string(text))
	}
	return revision, commitPattern.MatchString(revision)
}

func (c cache) noteCommit(revision, commit string) {
	if known, _ := c.commit(revision); known != commit {
		note(c.path("refs", revision), commit)
	}
}

// note writes what only saves asking the hub again. It may fail, so that a read-only cache serves too.
func note(path, text string) {
	_ = os.MkdirAll(filepath.Dir(path), 0o777)
	file, err := os.Create(ownName(path)) // Unlike os.CreateTemp, this leaves the mode to the umask.
	if err != nil {
		return
	}
	defer os.Remove(file.Name())
	if _, err := file.WriteString(text); cmp.Or(err, file.Sync(), file.Close()) == nil {
		_ = os.Rename(file.Name(), path)
	}
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}

func hasSize(path string, size int64) bool {
	info, err := os.Stat(path)
	return err == nil && info.Size() == size
}

// link makes a snapshot's file lead to a blob.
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
