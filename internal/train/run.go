package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/train/launch"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/optim"
)

// A Run is one training run, and the record of its steps.
type Run struct {
	*Settings      // as it opens, the trainer may fill in those that depend on its inputs
	Plan      Plan // once the trainer has opened

	dir      *rundir.Dir // nil but in the leading process
	progress Progress
	stop     *stop
	task     Task
	identity Identity
	machine  *Machine

	// resumed is the checkpoint that the run goes on from, if any. Whatever reads it closes it again, since an open
	// file would keep its room on the disk after a save has removed it.
	resumed    *checkpoint.Checkpoint
	inheriting sync.Mutex
	outdated   Evaluations // the checkpoint's, if they were made on other held-out data

	// Once the ranks run, rank 0 alone writes these.
	state    state
	skipped  int // steps, in all
	unlogged int // steps whose lines were gone when the run resumed
	stepped  time.Time
	sent     int64 // by then
}

// Train makes a run, or continues one, and leaves its results in a folder. It is collective among the processes.
func Train(ctx context.Context, settings *Settings, trainer Trainer, progress Progress) (err error) {
	r := &Run{Settings: settings, progress: progress, stop: stopOf(ctx)}
	defer func() {
		trainer.Close()
		if r.dir != nil {
			err = cmp.Or(err, r.dir.Close())
		}
		err = cmp.Or(err, r.Close())
	}()
	if err := r.open(ctx); err != nil {
		return err
	}
	if r.task, err = trainer.Open(ctx, r); err != nil {
		return err
	}
	if err := r.prepare(ctx); err != nil {
		return err
	}
	if err := errors.Join(r.runRanks(ctx), r.machine.Close()); err != nil {
		return err
	}
	results, err := trainer.Conclude(ctx)
	if err != nil {
		return err
	}
	return r.finish(ctx, results, trainer.Annotate)
}

// open opens the device, and has the leading process claim a folder for the run, which is a new one if the settings name
// none. Nothing there changes until the ranks have their weights.
func (r *Run) open(ctx context.Context) (err error) {
	if err := r.Open(ctx, r.Ranks); err != nil {
		return err
	}
	type folder struct {
		Out     string
		Resumes bool
		Now     time.Time
	}
	found := folder{Out: cmp.Or(r.Out, rundir.NewPath(r.Command)), Now: time.Now().Truncate(time.Second)}
	if r.Processes.Leads() {
		claim := rundir.Claim
		if r.Resume {
			claim = rundir.ClaimToResume
		}
		if r.dir, err = claim(found.Out, r.Overwrite); err != nil {
			return err
		}
		found.Resumes = r.Resume && rundir.HasCheckpoint(found.Out)
	}
	all, err := launch.Gather(ctx, r.Processes, "the claim of --out", found)
	if err != nil {
		return err
	}
	found = all[0]
	r.Out, r.OffloadDir = found.Out, cmp.Or(r.OffloadDir, found.Out)
	if r.saving() {
		if err := r.CheckShared("to save checkpoints"); err != nil {
			return err
		}
	}
	if found.Resumes {
		return r.resume()
	}
	if r.Resume {
		r.notef("There is no checkpoint in %s, so the run starts afresh.", r.Out)
	}
	r.state = state{Trainer: r.Command, Version: StateVersion, Started: found.Now}
	return nil
}

// prepare plans the steps, sizes the job, has the task load its model, and holds it against the checkpoint, if any.
func (r *Run) prepare(ctx context.Context) (err error) {
	r.Plan = r.PlanFor(r.task.Samples)
	r.state.ScheduleEpoch = cmp.Or(r.state.ScheduleEpoch, r.Plan.StepsPerEpoch)
	span := r.Epochs * r.state.ScheduleEpoch
	if r.Warmup > float64(span) {
		return fmt.Errorf("--warmup %.0f is longer than the %d steps of all the epochs; lower it, or raise --epochs", r.Warmup, span)
	}
	if r.LRMin > r.LR {
		return fmt.Errorf("--lr-min %g is above this model's default --lr of %g; lower it, or give --lr", r.LRMin, r.LR)
	}
	job := r.job(r.task, r.Plan.follow(r.schedule(span), r.state.ScheduleEpoch))
	job.Heap += r.placesHeap(job.Local)
	if r.machine, err = NewMachine(ctx, job, r.Resources, r.progress.Note); err != nil {
		return err
	}
	own, err := r.task.Load(ctx)
	if err != nil {
		return err
	}
	r.identity, job.Specs = r.Settings.identity(own), r.task.engineSpecs() // Only now have they their values.
	if r.resumed != nil {
		if err := r.admit(); err != nil {
			return r.unresumable(err)
		}
		r.leaveToCheckpoint(job.Specs)
	}
	return r.machine.settle(ctx, job.Specs)
}

func (r *Run) job(task Task, schedule optim.Schedule) sizing.Job {
	job := sizing.Job{Workload: task.Workload, Config: r.engineConfig(schedule), Passes: r.Accumulate * max(task.Parts, 1)}
	job.Specs, job.Config.Average, job.Perturbs = task.engineSpecs(), task.Average, task.Perturbs || task.Average > 0
	job = r.Spread(job, r.Ranks)
	job.Heap += int64(job.Local) * 2 * 4 * int64(task.pieceLen()) // for swapKept
	return job
}

// runRanks makes an engine on each of the process's ranks, and runs the loop on each.
func (r *Run) runRanks(ctx context.Context) error {
	var stop error
	err := r.machine.Run(ctx, func(ctx context.Context, worker Worker) error {
		from := r.Plan.From
		rank := rank{Run: r, Worker: worker, latest: Step{Number: from.Step}, samples: from.Samples, firstLoss: r.state.FirstLoss}
		err := rank.train(ctx)
		_, stops := errors.AsType[stopped](err)
		if stops && rank.firstInProcess() {
			stop = err
		}
		if stops || errors.Is(err, errOtherRank) { // All ranks end at the same step, and this one has not failed.
			return nil
		}
		return err
	})
	return cmp.Or(stop, err)
}

// CheckShared refuses a run whose folder this process does not see. The reason follows "which it needs".
func (r *Run) CheckShared(reason string) error {
	if !rundir.Claimed(r.Out) {
		return fmt.Errorf("it does not see rank 0's %s, which it needs %s; choose an --out on a file system that all ranks share", r.Out, reason)
	}
	return nil
}

// Started returns when the run first started, in the time zone that rank 0 had then.
func (r *Run) Started() time.Time { return r.state.Started }

// PlanFor returns the plan that the loop will follow, for so many samples.
func (r *Run) PlanFor(samples int) Plan { return r.Settings.Plan(samples, r.state.Position) }

// CheckBudget refuses a task that the run would refuse for lack of memory, with a [BudgetError]. It needs no functions.
func (r *Run) CheckBudget(ctx context.Context, task Task) error {
	_, err := r.fitAlone(ctx, r.job(task, nil))
	return err
}

func (r *Run) startFolder() (err error) {
	if err := r.checkOut(); err != nil { // Only now has the swap file taken its space, perhaps from the same disk.
		return err
	}
	if r.resumed == nil {
		err = r.dir.Start()
	} else if r.unlogged, err = r.dir.Continue(r.state.Step); r.unlogged > 0 {
		r.notef("Warning: %s lacks %d of the %d steps so far, and so will the report.", rundir.Metrics, r.unlogged, r.state.Step)
	}
	if err != nil {
		return err
	}
	return r.task.Describe(r.dir)
}

func (r *Run) notef(format string, args ...any) { r.progress.Note(fmt.Sprintf(format, args...)) }
