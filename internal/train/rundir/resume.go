package rundir

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/natefinch/atomic"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

// ClaimToResume is [Claim] for a run that continues the folder's checkpoint, if it has one. Without one, the folder
// may hold what a run left that ended before it had saved anything.
func ClaimToResume(path string, overwrite bool) (*Dir, error) {
	return claimIf(path, func() error {
		found := among(outcome, path)
		if !Has(path, Metrics) { // A run makes that first, so the others are not a run's.
			found = resultsIn(path)
		}
		switch folder := CheckpointIn(path); {
		case HasCheckpoint(path):
			return nil
		case !overwrite && folder.SavedBefore():
			return fmt.Errorf("%s has lost its %s; restore that, or pass --overwrite to start afresh", folder.Path, checkpoint.ManifestName)
		case !overwrite && len(found) > 0:
			return fmt.Errorf("%s has no checkpoint to resume, and starting afresh would replace its %s; choose another --out, or pass --overwrite", path, found[0])
		}
		return mayReplace(path)
	})
}

// Continue stands in for Start when a run goes on from its checkpoint, which was saved after so many steps. The folder
// no longer looks finished, and metrics.jsonl ends at that step. Continue returns how many of the steps the file lacks.
func (d *Dir) Continue(steps int) (lacking int, err error) {
	for _, err := range []error{os.Remove(d.file(Summary)), os.Remove(d.file(Report)), atomic.ReplaceFile(d.file(Shelved), d.file(Weights))} {
		if !errors.Is(err, fs.ErrNotExist) && err != nil {
			return 0, d.unwritable(err)
		}
	}
	return d.rewriteMetrics(steps, nil)
}

// Shelve moves the weights out of the way of provisional ones. Continue puts them back.
func (d *Dir) Shelve() error {
	return d.unwritable(atomic.ReplaceFile(d.file(Weights), d.file(Shelved)))
}

// RemoveCheckpoint deletes what saves have written, and nothing else.
func (d *Dir) RemoveCheckpoint() error {
	folder := CheckpointIn(d.path)
	if err := os.Remove(filepath.Join(folder.Path, checkpoint.ManifestName)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return d.unwritable(err)
	}
	err := folder.Tidy()
	_ = os.Remove(folder.Path) // Only an empty folder goes.
	return d.unwritable(err)
}

// Sync makes all that the run has written so far survive a power cut, so that a checkpoint may count on it.
func (d *Dir) Sync() error {
	return d.unwritable(cmp.Or(d.metrics.Sync(), checkpoint.SyncDir(d.path)))
}
