package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/zeroshard/zeroshard/internal/crew"
	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/sizing"
)

// Progress hears how a run is going, from one goroutine at a time.
type Progress interface {
	// Start is called once every input has been accepted, just before the first step.
	Start(Plan, sizing.Sizes)
	Step(rundir.Step)
	Epoch(Epoch)
	// Saved is called whenever the weights have been written to the run's folder.
	Saved(out string)
	// Note says what the trainer has found or is about to do.
	Note(text string)
}

// A Run is one training run, and the record of its steps.
type Run struct {
	Settings Settings // until Train, a trainer may fill in those that depend on its inputs
	Plan     Plan     // once Train has begun

	dir      *rundir.Dir // nil but in the leading process, which lends it to whatever writes
	progress Progress
	machine  *Machine

	// Rank 0 alone writes these.
	totals  Summary
	skips   int // in a row
	epoch   epochTally
	stepped time.Time
	sent    int64 // by then
}

// Work is what a trainer brings to a run.
type Work struct {
	sizing.Workload
	Samples int
	// Start writes what describes the model to the run's folder, once the engines have their weights.
	Start func(*rundir.Dir) error
	// Results is about how many bytes the folder will need.
	Results int64
}

// NewRun has the leading process claim a folder for a run, which is a new one if the settings name none. Nothing there
// changes until Train has made its engines. NewRun is collective among the processes. The caller must Close the run.
func NewRun(ctx context.Context, settings Settings, progress Progress) (_ *Run, err error) {
	r := &Run{Settings: settings, progress: progress}
	s := &r.Settings
	if s.Crew.Leads() {
		s.Out = cmp.Or(s.Out, rundir.NewPath(s.Command))
		if r.dir, err = rundir.Claim(s.Out, s.Overwrite); err != nil {
			return nil, err
		}
	}
	outs, err := crew.Gather(ctx, s.Crew, "the claim of --out", s.Out)
	if err != nil {
		return nil, errors.Join(err, r.Close())
	}
	s.Out, s.OffloadDir = outs[0], cmp.Or(s.OffloadDir, outs[0])
	return r, nil
}

// CheckShared refuses a run whose folder this process does not see. The reason follows "which it needs".
func (r *Run) CheckShared(reason string) error {
	if !rundir.Claimed(r.Settings.Out) {
		return fmt.Errorf("it does not see rank 0's %s, which it needs %s; choose an --out on a file system that all ranks share", r.Settings.Out, reason)
	}
	return nil
}

// Close gives up the run's folder.
func (r *Run) Close() error {
	if r.dir == nil {
		return nil
	}
	return r.dir.Close()
}

// Train makes an engine on each rank, starts the run's folder, and calls body on each rank. When it returns, the
// engines' memory is free again.
func (r *Run) Train(ctx context.Context, work Work, body func(context.Context, *Rank) error) (err error) {
	s := r.Settings
	if r.Plan = s.Plan(work.Samples); s.Warmup > float64(r.Plan.span) {
		return fmt.Errorf("--warmup %.0f is longer than the %d steps of all the epochs; lower it, or raise --epochs", s.Warmup, r.Plan.span)
	}
	job := s.Spread(sizing.Job{Workload: work.Workload, Config: s.engineConfig(r.Plan.span), Passes: s.Accumulate}, s.Ranks)
	if r.machine, err = NewMachine(ctx, job, s.Resources, r.progress.Note); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.machine.Close()) }()
	return r.machine.Run(ctx, func(ctx context.Context, worker Worker) error {
		// A barrier, so that the folder is started only if every rank has its weights.
		if err := worker.Group.Sum(ctx, nil); err != nil {
			return err
		}
		rank := &Rank{Worker: worker, run: r}
		if rank.Leads() {
			if err := r.start(work); err != nil {
				return err
			}
			r.sent = worker.Group.Sent()
		}
		return body(ctx, rank)
	})
}

func (r *Run) start(work Work) error {
	// Only now has the swap file taken its space, perhaps from the same disk.
	if err := checkRoom(r.Settings.Out, work.Results, "the results"); err != nil {
		return fmt.Errorf("%w; free some, or choose another --out", err)
	}
	if err := r.dir.Start(); err != nil {
		return err
	}
	if err := work.Start(r.dir); err != nil {
		return err
	}
	r.progress.Start(r.Plan, r.machine.Sizes)
	r.stepped = time.Now()
	return nil
}
