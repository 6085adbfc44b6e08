package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/ranks/launch"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
)

// Progress hears how a run is going, from one goroutine at a time.
type Progress interface {
	// Start is called once every input has been accepted, just before the first step.
	Start(Plan, sizing.Sizes)
	Step(rundir.Step)
	Epoch(Epoch)
	// Trained is called once the steps are over, and the weights are in the run's folder.
	Trained(out string)
	// Note says what the trainer has found or is about to do.
	Note(text string)
}

// A Run is one training run, and the record of its steps.
type Run struct {
	Settings Settings // until Train, a trainer may fill in those that depend on its inputs
	Plan     Plan     // once Train has begun

	dir      *rundir.Dir // nil but in the leading process, which lends it to whatever writes
	progress Progress
	stop     *stop
	work     Work
	machine  *Machine

	// resumed is the checkpoint that the run goes on from, if any. Whatever reads it closes it again, since an open
	// file would keep its room on the disk after a save has removed it.
	resumed    *checkpoint.Checkpoint
	inheriting sync.Mutex

	// Once the ranks run, rank 0 alone writes these.
	state           state
	skipped, skips  int // in all, and in a row
	unlogged        int // steps whose lines were gone when the run resumed
	stepped         time.Time
	sent            int64 // by then
	largestResident int64
}

// An opening is what the leading process finds, and tells the others.
type opening struct {
	Out     string
	Resumes bool
	Now     time.Time
}

// NewRun opens the device, and has the leading process claim a folder for a run, which is a new one if the settings name
// none. Nothing there changes until Train has made its engines. NewRun is collective among the processes. The caller
// must Close the run.
func NewRun(ctx context.Context, settings Settings, progress Progress) (*Run, error) {
	r := &Run{Settings: settings, progress: progress, stop: stopOf(ctx)}
	if err := r.open(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Run) open(ctx context.Context) (err error) {
	s, found := &r.Settings, opening{}
	if err := s.Open(ctx, s.Ranks); err != nil {
		return err
	}
	if s.Crew.Leads() {
		if found, err = r.claim(); err != nil {
			return err
		}
	}
	all, err := launch.Gather(ctx, s.Crew, "the claim of --out", found)
	if err != nil {
		return err
	}
	found = all[0]
	s.Out, s.OffloadDir = found.Out, cmp.Or(s.OffloadDir, found.Out)
	if s.Saving() {
		if err := r.CheckShared("to save checkpoints"); err != nil {
			return err
		}
	}
	if found.Resumes {
		return r.recall()
	}
	if s.Resume {
		r.progress.Note(fmt.Sprintf("There is no checkpoint in %s, so the run starts afresh.", s.Out))
	}
	r.state = state{Trainer: s.Command, Version: StateVersion, Started: found.Now}
	return nil
}

func (r *Run) claim() (found opening, err error) {
	s, claim := &r.Settings, rundir.Claim
	if s.Resume {
		claim = rundir.ClaimToResume
	}
	out := cmp.Or(s.Out, rundir.NewPath(s.Command))
	r.dir, err = claim(out, s.Overwrite)
	return opening{out, s.Resume && rundir.HasCheckpoint(out), time.Now().Truncate(time.Second)}, err
}

// CheckShared refuses a run whose folder this process does not see. The reason follows "which it needs".
func (r *Run) CheckShared(reason string) error {
	if !rundir.Claimed(r.Settings.Out) {
		return fmt.Errorf("it does not see rank 0's %s, which it needs %s; choose an --out on a file system that all ranks share", r.Settings.Out, reason)
	}
	return nil
}

// Close gives up the run's folder and its device.
func (r *Run) Close() error {
	if r.dir == nil {
		return r.Settings.Close()
	}
	return cmp.Or(r.dir.Close(), r.Settings.Close())
}
