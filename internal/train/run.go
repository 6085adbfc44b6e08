package train

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/internal/sizing"
)

// Progress hears how a run is going, from one goroutine at a time.
type Progress interface {
	// Start is called once every input has been accepted, just before the first step.
	Start(Plan, sizing.Sizes)
	Step(rundir.Step)
	Epoch(Epoch)
	// Saved is called whenever the weights have been written.
	Saved()
	// Note says what the trainer has found or is about to do.
	Note(text string)
}

// A Run is one training run, and the record of its steps.
type Run struct {
	Dir      *rundir.Dir
	Settings Settings // until Train, a trainer may fill in those that depend on its inputs
	Plan     Plan     // once Train has begun

	progress Progress
	machine  *Machine

	// Rank 0 alone writes these.
	totals  Summary
	skips   int // in a row
	epoch   epochTally
	stepped time.Time
}

// Work is what a trainer brings to a run.
type Work struct {
	sizing.Workload
	Samples int
	// Start writes what describes the model to the run's folder, once the engines have their weights.
	Start func() error
	// Results is about how many bytes the folder will need.
	Results int64
}

// NewRun claims a folder for a run. Nothing there changes until Train has made its engines. The caller must Close the run.
func NewRun(settings Settings, progress Progress) (*Run, error) {
	dir, err := rundir.Claim(settings.Out, settings.Overwrite)
	if err != nil {
		return nil, err
	}
	return &Run{Dir: dir, Settings: settings, progress: progress}, nil
}

// Close gives up the run's folder.
func (r *Run) Close() error { return r.Dir.Close() }

// Train makes an engine on each rank, starts the run's folder, and calls body on each rank. When it returns, the
// engines' memory is free again.
func (r *Run) Train(ctx context.Context, work Work, body func(context.Context, *Rank) error) (err error) {
	s := r.Settings
	if r.Plan = s.Plan(work.Samples); s.Warmup > float64(r.Plan.span) {
		return fmt.Errorf("--warmup %.0f is longer than the %d steps of all the epochs; lower it, or raise --epochs", s.Warmup, r.Plan.span)
	}
	job := sizing.Job{Workload: work.Workload, Config: s.engineConfig(r.Plan.span), Ranks: s.Ranks, Local: s.Ranks, Passes: s.Accumulate}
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
		}
		return body(ctx, rank)
	})
}

func (r *Run) start(work Work) error {
	// Only now has the swap file taken its space, perhaps from the same disk.
	if err := checkRoom(r.Settings.Out, work.Results, "the results"); err != nil {
		return fmt.Errorf("%w; free some, or choose another --out", err)
	}
	if err := r.Dir.Start(); err != nil {
		return err
	}
	if err := work.Start(); err != nil {
		return err
	}
	r.progress.Start(r.Plan, r.machine.Sizes)
	r.stepped = time.Now()
	return nil
}
