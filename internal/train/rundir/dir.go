// Package rundir keeps the folder in which a training run leaves its results.
package rundir

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"time"

	"github.com/gofrs/flock"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/host/system"
)

const partial = system.Partial

const lockName = ".lock"

// A Dir is a folder that one run has to itself. Until the run has written weights or a checkpoint, closing it
// leaves any earlier results as they were found.
type Dir struct {
	path    string
	made    []string // the folders that Claim made, innermost first
	lock    *flock.Flock
	held    bool     // by the lock, or on trust where the file system has no locks
	metrics *os.File // nil until Start or Continue
}

// NewPath returns a path under runs/ for a run of a command. Processes that start together get different ones.
func NewPath(command string) string {
	return filepath.Join("runs", fmt.Sprintf("%s-%s-%d", command, time.Now().Format("20060102-150405"), os.Getpid()))
}

// Claim locks a folder, making it if need be. It refuses one with results, unless they may be overwritten.
func Claim(path string, overwrite bool) (*Dir, error) {
	return claimIf(path, func() error {
		found := resultsIn(path)
		switch {
		case len(found) == 0 || overwrite:
			return mayReplace(path)
		case HasCheckpoint(path):
			return fmt.Errorf("%s already has an earlier run's %s; pass --resume to continue that run, choose another --out, or pass --overwrite", path, found[0])
		}
		return fmt.Errorf("%s already has an earlier run's %s; choose another --out, or pass --overwrite", path, found[0])
	})
}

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

// claimIf asks accept once the folder is locked and settled.
func claimIf(path string, accept func() error) (*Dir, error) {
	d := &Dir{path: path, lock: flock.New(filepath.Join(path, lockName))}
	for p := filepath.Clean(path); missing(p) && p != filepath.Dir(p); p = filepath.Dir(p) {
		d.made = append(d.made, p)
	}
	if err := d.claim(accept); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

var tryLock = (*flock.Flock).TryLock

func (d *Dir) claim(accept func() error) error {
	if err := os.MkdirAll(d.path, 0o777); err != nil {
		return d.unwritable(err)
	}
	switch locked, err := tryLock(d.lock); {
	case system.LacksLocks(err): // A mark of our own would outlive a killed run, and stop the one that resumes it.
	case err != nil:
		return d.unwritable(err)
	case !locked:
		return fmt.Errorf("another run is using %s; wait for it, or choose another --out", d.path)
	}
	d.held = true
	if err := settle(d.path); err != nil { // after a run that was killed
		return d.unwritable(err)
	}
	return accept()
}

// Claimed reports whether a folder has the mark of a run's claim. So another machine can tell that it sees the same folder.
func Claimed(path string) bool { return !missing(filepath.Join(path, lockName)) }

// Start sets any earlier results aside, so that two runs' files are never mixed, and opens metrics.jsonl.
func (d *Dir) Start() (err error) {
	if err := setAside(d.path); err != nil {
		return d.unwritable(err)
	}
	d.metrics, err = os.Create(d.file(Metrics))
	return d.unwritable(err)
}

// Continue stands in for Start when a run goes on from its checkpoint, which was saved after so many steps. The folder
// no longer looks finished, and metrics.jsonl ends at that step. Continue returns how many of the steps the file lacks.
func (d *Dir) Continue(steps int) (lacking int, err error) {
	for _, err := range []error{os.Remove(d.file(Summary)), os.Remove(d.file(Report))} {
		if !errors.Is(err, fs.ErrNotExist) && err != nil {
			return 0, d.unwritable(err)
		}
	}
	return d.rewriteMetrics(steps, nil)
}

// Write replaces a file with what write produces, wholly or not at all.
func (d *Dir) Write(name string, write func(io.Writer) error) error {
	return system.Replace(d.file(name), write, d.unwritable)
}

// Copy replaces a file with what a reader has, wholly or not at all.
func (d *Dir) Copy(name string, from io.Reader) error {
	return d.Write(name, func(w io.Writer) error {
		_, err := io.Copy(w, from)
		return err
	})
}

// WriteJSON replaces a file with a value, wholly or not at all.
func (d *Dir) WriteJSON(name string, value any) error {
	return d.Write(name, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	})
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

// Close gives up the folder. It may be called again.
func (d *Dir) Close() (err error) {
	if d.metrics != nil {
		err = d.unwritable(d.metrics.Close())
		d.metrics = nil
	}
	if d.held {
		d.held = false
		err = cmp.Or(err, d.unwritable(settle(d.path)))
		_ = os.Remove(d.lock.Path()) // A lock file that stays is harmless.
		_ = d.lock.Unlock()
	}
	for _, path := range d.made {
		_ = os.Remove(path) // Only an empty folder goes.
	}
	return err
}

func (d *Dir) file(name string) string { return filepath.Join(d.path, name) }

func (d *Dir) unwritable(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot write to %s (%w); choose an --out that is writable and has room", d.path, err)
}

func missing(path string) bool {
	_, err := os.Lstat(path)
	return errors.Is(err, fs.ErrNotExist)
}
