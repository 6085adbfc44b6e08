package hub

import (
	"path/filepath"
	"regexp"
	"strings"
)

// Whatever becomes part of a path in the cache matches one of these first.
var (
	repoPattern     = regexp.MustCompile(`^(\w([\w.-]{0,94}\w)?/)?\w([\w.-]{0,94}\w)?$`)
	revisionPattern = regexp.MustCompile(`^\w[\w.+-]{0,127}(/\w[\w.+-]{0,127}){0,7}$`)
	commitPattern   = regexp.MustCompile(`^[0-9a-f]{40}$`)
	etagPattern     = regexp.MustCompile(`^([0-9a-f]{40}|[0-9a-f]{64})$`)
)

// A name is a repository on the hub, and a branch, tag or commit of it.
type name struct{ repo, revision string }

func parseName(text string) (n name, ok bool) {
	if n.repo, n.revision, ok = strings.Cut(text, "@"); !ok {
		n.revision = "main"
	}
	return n, repoPattern.MatchString(n.repo) && revisionPattern.MatchString(n.revision) && filepath.IsLocal(n.revision) &&
		!strings.Contains(n.repo, separator) && !strings.Contains(text, "..")
}
