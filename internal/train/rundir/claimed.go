package rundir

import "path/filepath"

// Claimed reports whether a folder has the mark of a run's claim. So another machine can tell that it sees the same folder.
func Claimed(path string) bool { return !missing(filepath.Join(path, ".lock")) }
