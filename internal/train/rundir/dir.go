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
	"github.com/natefinch/atomic"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

// partial ends the name of a file or folder that is not whole yet.
const partial = ".partial"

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

// claimIf asks accept once the folder is locked and settled.
func claimIf(path string, accept func() error) (*Dir, error) {
	d := &Dir{path: path, lock: flock.New(filepath.Join(path, ".lock"))}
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

// Start sets any earlier results aside, so that two runs' files are never mixed, and opens metrics.jsonl.
func (d *Dir) Start() (err error) {
	if err := setAside(d.path); err != nil {
		return d.unwritable(err)
	}
	d.metrics, err = os.Create(d.file(Metrics))
	return d.unwritable(err)
}

// Log adds a line to metrics.jsonl, in one write.
func (d *Dir) Log(step Step) error { return d.unwritable(json.NewEncoder(d.metrics).Encode(step)) }

// Write replaces a file with what write produces, wholly or not at all.
func (d *Dir) Write(name string, write func(io.Writer) error) error {
	file, err := os.Create(d.file(name + partial)) // Unlike os.CreateTemp, this leaves the mode to the umask.
	if err != nil {
		return d.unwritable(err)
	}
	defer os.Remove(file.Name())
	defer file.Close()
	if err := write(explained{system.NewWriter(file), d}); err != nil {
		return err
	}
	if err := cmp.Or(file.Sync(), file.Close()); err != nil {
		return d.unwritable(err)
	}
	return d.unwritable(atomic.ReplaceFile(file.Name(), d.file(name)))
}

// explained gives the folder's remedy to the errors of a file, and so to none of its producer's own.
type explained struct {
	file io.Writer
	dir  *Dir
}

func (e explained) Write(p []byte) (int, error) {
	n, err := e.file.Write(p)
	return n, e.dir.unwritable(err)
}

// WriteJSON replaces a file with a value, wholly or not at all.
func (d *Dir) WriteJSON(name string, value any) error {
	return d.Write(name, func(w io.Writer) error {
		encoder := json.NewEncoder(w)
		encoder.SetIndent("", "  ")
		return encoder.Encode(value)
	})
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
