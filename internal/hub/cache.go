package hub

import (
	"io"
	"os"
	"path/filepath"
	"strings"
)

// separator stands for a slash in the name of a repository's folder.
const separator = "--"

// A cache is one repository's part of huggingface_hub's cache:
//
//	models--OWNER--NAME/blobs/ETAG             a file's content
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
	_ = writeWhole(path, func(w io.Writer) error {
		_, err := io.WriteString(w, text)
		return err
	})
}

func isFile(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.Mode().IsRegular()
}
