// Package rundir keeps the folder in which a training run leaves its results.
package rundir

import (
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
)

// The results of a run.
const (
	Config  = "config.json"
	Metrics = "metrics.jsonl"
	Report  = "report.png"
	Summary = "summary.json"
	Weights = "model.safetensors"
)

var results = []string{Summary, Report, Weights, Config, Metrics}

// A Dir is a folder that one run has to itself. Until Start, closing it leaves everything as it was found.
type Dir struct {
	path    string
	made    []string // the folders that Claim made, innermost first
	lock    *flock.Flock
	metrics *os.File // nil until Start
}

// NewPath returns a path under runs/ for a run of a command. Processes that start together get different ones.
func NewPath(command string) string {
	return filepath.Join("runs", fmt.Sprintf("%s-%s-%d", command, time.Now().Format("20060102-150405"), os.Getpid()))
}

// Claim locks a folder, making it if need be. It refuses one with results, unless they may be overwritten.
func Claim(path string, overwrite bool) (*Dir, error) {
	d := &Dir{path: path, lock: flock.New(filepath.Join(path, ".lock"))}
	for p := filepath.Clean(path); missing(p) && p != filepath.Dir(p); p = filepath.Dir(p) {
		d.made = append(d.made, p)
	}
	if err := d.claim(overwrite); err != nil {
		_ = d.Close()
		return nil, err
	}
	return d, nil
}

func (d *Dir) claim(overwrite bool) error {
	if err := os.MkdirAll(d.path, 0o777); err != nil {
		return d.unwritable(err)
	}
	switch locked, err := d.lock.TryLock(); {
	case err != nil:
		return d.unwritable(err)
	case !locked:
		return fmt.Errorf("another run is using %s; wait for it, or choose another --out", d.path)
	}
	for _, name := range results {
		if !overwrite && !missing(d.file(name)) {
			return fmt.Errorf("%s already has an earlier run's %s; choose another --out, or pass --overwrite", d.path, name)
		}
	}
	return nil
}

// Path returns the folder's path.
func (d *Dir) Path() string { return d.path }

// Start removes any earlier results, so that two runs' files are never mixed, and opens metrics.jsonl.
func (d *Dir) Start() (err error) {
	for _, name := range results {
		if err := os.Remove(d.file(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return d.unwritable(err)
		}
	}
	d.metrics, err = os.Create(d.file(Metrics))
	return d.unwritable(err)
}

// Log adds a line to metrics.jsonl, in one write.
func (d *Dir) Log(step Step) error { return d.unwritable(json.NewEncoder(d.metrics).Encode(step)) }

// Write replaces a file with what write produces, wholly or not at all.
func (d *Dir) Write(name string, write func(io.Writer) error) error {
	r, w := io.Pipe()
	stored := make(chan error)
	go func() {
		err := d.unwritable(atomic.WriteFile(d.file(name), r))
		r.CloseWithError(err)
		stored <- err
	}()
	err := write(w)
	w.CloseWithError(err)
	if storeErr := <-stored; err == nil {
		err = storeErr
	}
	if err != nil {
		return err
	}
	return d.unwritable(os.Chmod(d.file(name), 0o644)) // It began as a private temporary file.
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
	if d.lock.Locked() {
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
