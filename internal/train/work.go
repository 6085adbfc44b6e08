package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// Work is what a trainer brings to a run.
type Work struct {
	sizing.Workload
	Samples int
	// Parts is the number of the engine's passes into which the trainer cuts each of the plan's, or 0 for one.
	Parts int
	// Start writes what describes the model to the run's folder, once the engines have their weights.
	Start func(*rundir.Dir) error
	// Results is about how many bytes the folder will need.
	Results int64

	// The rest is for checkpoints.
	Identity Identity
	Weights  func(*zero.Engine) weights.Layout
	State    State
	// PlaceBytes is the size of what each place of a step carries over to the next: see [Rank.Places].
	PlaceBytes int
}

// A State points to what a trainer must remember, which only rank 0 changes. It is saved as JSON, and filled in
// again before the ranks start.
type State interface {
	// Resumable says why a run cannot go on from a state that was read from a checkpoint, if it cannot.
	Resumable(Plan) error
}

// Train makes an engine on each rank, starts or continues the run's folder, and calls body on each rank. When it
// returns, the engines' memory is free again.
func (r *Run) Train(ctx context.Context, work Work, body func(context.Context, *Rank) error) (err error) {
	r.work, r.Plan = work, r.PlanFor(work.Samples)
	job, err := r.job()
	if err != nil {
		return err
	}
	if r.machine, err = NewMachine(ctx, job, r.Settings.Resources, r.progress.Note); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, r.machine.Close()) }()
	var stop error
	err = r.machine.Run(ctx, func(ctx context.Context, worker Worker) error {
		rank := &Rank{Worker: worker, run: r, latest: Step{Number: r.Plan.From.Step}, firstLoss: r.state.FirstLoss}
		if err := rank.start(ctx, job); err != nil {
			return err
		}
		err := body(ctx, rank)
		if errors.Is(err, errOtherRank) {
			return nil
		}
		if !isStopped(err) {
			return err
		}
		if rank.speaksForProcess() {
			stop = err
		}
		return nil // All ranks stop at the same step, so none has failed.
	})
	return cmp.Or(stop, err)
}

// CheckBudget refuses work that Train would refuse for lack of memory. The specs need no values yet.
func (r *Run) CheckBudget(ctx context.Context, work Work) error {
	job := r.Settings.job(work)
	job.Config = r.Settings.engineConfig(nil)
	_, err := r.Settings.fitAlone(ctx, job)
	return err
}

func (s Settings) job(work Work) sizing.Job {
	return s.Spread(sizing.Job{Workload: work.Workload, Passes: s.Accumulate * max(work.Parts, 1)}, s.Ranks)
}

func (r *Run) job() (job sizing.Job, err error) {
	s := r.Settings
	r.state.ScheduleEpoch = cmp.Or(r.state.ScheduleEpoch, r.Plan.StepsPerEpoch)
	job = s.job(r.work)
	job.Heap += r.placesHeap(job.Local)
	if r.resumed != nil {
		if err := r.admit(); err != nil {
			return job, r.unresumable(err)
		}
		job.Specs = uninitialised(job.Specs)
	}
	span := s.Epochs * r.state.ScheduleEpoch
	if s.Warmup > float64(span) {
		return job, fmt.Errorf("--warmup %.0f is longer than the %d steps of all the epochs; lower it, or raise --epochs", s.Warmup, span)
	}
	job.Config = s.engineConfig(r.Plan.follow(s.schedule(span), r.state.ScheduleEpoch))
	return job, nil
}

// start touches the run's folder only if every rank has its weights.
func (r *Rank) start(ctx context.Context, job sizing.Job) error {
	if err := r.load(ctx); err != nil {
		return err
	}
	run, unshared := r.run, []float64{0} // ranks that do not see the folder
	if !r.Leads() && r.speaksForProcess() && !rundir.Claimed(run.Settings.Out) {
		unshared[0] = 1
	}
	if err := r.Group.Sum(ctx, unshared); err != nil || !r.Leads() {
		return err
	}
	if err := run.checkRoom(job); err != nil { // Only now has the swap file taken its space, perhaps from the same disk.
		return err
	}
	if err := run.startFolder(); err != nil {
		return err
	}
	if err := run.work.Start(run.dir); err != nil {
		return err
	}
	if unshared[0] > 0 {
		run.progress.Note(fmt.Sprintf("Warning: the run cannot save checkpoints, since not all ranks see %s.", run.Settings.Out))
	} else if run.Settings.SaveEvery == 0 {
		r.autosave = newAutosave(ctx, run.checkpointBytes(job))
	}
	run.progress.Start(run.Plan, run.machine.Sizes)
	run.stepped, run.sent = time.Now(), r.Group.Sent()
	return nil
}

func (r *Run) startFolder() (err error) {
	if r.resumed == nil {
		return r.dir.Start()
	}
	if r.unlogged, err = r.dir.Continue(r.state.Step); r.unlogged > 0 {
		r.progress.Note(fmt.Sprintf("Warning: %s lacks %d of the %d steps so far, and so will the report.", rundir.Metrics, r.unlogged, r.state.Step))
	}
	return err
}
