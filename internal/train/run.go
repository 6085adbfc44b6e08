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
	*Settings      // until Train, the trainer may fill in those that depend on its inputs
	Plan      Plan // once Train has begun

	dir      *rundir.Dir // nil but in the leading process, which lends it to whatever writes
	progress Progress
	stop     *stop
	task     Task
	identity Identity
	machine  *Machine

	// resumed is the checkpoint that the run goes on from, if any. Whatever reads it closes it again, since an open
	// file would keep its room on the disk after a save has removed it.
	resumed    *checkpoint.Checkpoint
	inheriting sync.Mutex

	// Once the ranks run, rank 0 alone writes these.
	state          state
	skipped, skips int // in all, and in a row
	unlogged       int // steps whose lines were gone when the run resumed
	stepped        time.Time
	sent           int64 // by then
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
func NewRun(ctx context.Context, settings *Settings, progress Progress) (*Run, error) {
	r := &Run{Settings: settings, progress: progress, stop: stopOf(ctx)}
	if err := r.open(ctx); err != nil {
		return nil, errors.Join(err, r.Close())
	}
	return r, nil
}

func (r *Run) open(ctx context.Context) (err error) {
	var found opening
	if err := r.Open(ctx, r.Ranks); err != nil {
		return err
	}
	if r.Processes.Leads() {
		if found, err = r.claim(); err != nil {
			return err
		}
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

func (r *Run) claim() (found opening, err error) {
	claim := rundir.Claim
	if r.Resume {
		claim = rundir.ClaimToResume
	}
	out := cmp.Or(r.Out, rundir.NewPath(r.Command))
	r.dir, err = claim(out, r.Overwrite)
	return opening{out, r.Resume && rundir.HasCheckpoint(out), time.Now().Truncate(time.Second)}, err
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

// PlanFor returns the plan that Train will follow, for so many samples.
func (r *Run) PlanFor(samples int) Plan { return r.Settings.Plan(samples, r.state.Position) }

// CheckBudget refuses a workload that Train would refuse for lack of memory, with a [BudgetError].
func (r *Run) CheckBudget(ctx context.Context, workload sizing.Workload) error {
	_, err := r.fitAlone(ctx, r.job(Task{Workload: workload}, nil))
	return err
}

func (r *Run) job(task Task, schedule optim.Schedule) sizing.Job {
	job := sizing.Job{Workload: task.Workload, Config: r.engineConfig(schedule), Passes: r.Accumulate * max(task.Parts, 1)}
	return r.Spread(job, r.Ranks)
}

// Train makes an engine on each rank, starts or continues the run's folder, and takes the task's steps. When it returns,
// the weights are in the folder, and the engines' memory is free again.
func (r *Run) Train(ctx context.Context, task Task) (err error) {
	r.task, r.Plan = task, r.PlanFor(task.Samples)
	if err := r.prepare(ctx); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.machine.Close()) }()
	var stop error
	err = r.machine.Run(ctx, func(ctx context.Context, worker Worker) error {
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

// prepare makes the schedule, sizes the job, has the task load its model, and holds it against the checkpoint, if any.
func (r *Run) prepare(ctx context.Context) (err error) {
	r.state.ScheduleEpoch = cmp.Or(r.state.ScheduleEpoch, r.Plan.StepsPerEpoch)
	span := r.Epochs * r.state.ScheduleEpoch
	if r.Warmup > float64(span) {
		return fmt.Errorf("--warmup %.0f is longer than the %d steps of all the epochs; lower it, or raise --epochs", r.Warmup, span)
	}
	job := r.job(r.task, r.Plan.follow(r.schedule(span), r.state.ScheduleEpoch))
	job.Heap += r.placesHeap(job.Local)
	if r.machine, err = NewMachine(ctx, job, r.Resources, r.progress.Note); err != nil {
		return err
	}
	own, err := r.task.Load(ctx)
	if r.identity = r.Settings.identity(own); err != nil || r.resumed == nil {
		return err
	}
	r.machine.job.Specs = sizing.Uninitialised(job.Specs) // The checkpoint has their values.
	return r.unresumable(r.admit())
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

// Close gives up the run's folder and its device.
func (r *Run) Close() error {
	if r.dir == nil {
		return r.Settings.Close()
	}
	return cmp.Or(r.dir.Close(), r.Settings.Close())
}
