package train

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

func (r *Run) checkpointDir() string { return rundir.CheckpointIn(r.Settings.Out).Path }

// recall takes the run's state from its checkpoint.
func (r *Run) recall() (err error) {
	if r.resumed, err = rundir.CheckpointIn(r.Settings.Out).Open(); err == nil {
		r.state, err = readState(r.resumed, r.Settings.Command)
		r.resumed.Close()
	}
	if err != nil {
		return r.unresumable(err)
	}
	r.skipped, r.skips = r.state.Step-r.resumed.Steps, r.resumed.Skips
	return nil
}

// unresumable words the reason why the run cannot go on from its checkpoint.
func (r *Run) unresumable(reason error) error {
	return fmt.Errorf("cannot resume from %s: %w; to start afresh, choose another --out, or pass --overwrite without --resume", r.checkpointDir(), reason)
}

// Started returns when the run first started, in the time zone that rank 0 had then.
func (r *Run) Started() time.Time { return r.state.Started }

// Recall gives a trainer its saved state before Train does, and reports whether the run has any.
func (r *Run) Recall(own any) (resumes bool, err error) {
	if r.resumed != nil && json.Unmarshal(r.state.Own, own) != nil {
		return true, r.unresumable(ErrDamaged)
	}
	return r.resumed != nil, nil
}

// PlanFor returns the plan that Train will follow, for so many samples.
func (r *Run) PlanFor(samples int) Plan { return r.Settings.Plan(samples, r.state.Position) }

// Has reports whether the run's folder has one of some files.
func (r *Run) Has(names ...string) bool { return rundir.Has(r.Settings.Out, names...) }

// admit refuses work that is not the checkpoint's. Otherwise it gives the trainer its state back, and notes what
// has changed.
func (r *Run) admit() error {
	saved, identity := &r.state, r.Settings.identity(r.work.Identity)
	if changed := changes(identity.Fixed, saved.Fixed); changed != nil {
		return errors.New(changed[0] + ", which would make it another run")
	}
	if saved.ScheduleEpoch > r.Plan.Samples || json.Unmarshal(saved.Own, r.work.State) != nil {
		return ErrDamaged
	}
	if err := r.work.State.Resumable(r.Plan); err != nil {
		return err
	}
	r.progress.Note(fmt.Sprintf("Resuming after step %d, from %s.", saved.Step, r.checkpointDir()))
	free := map[string]string{"--device": "cpu"} // for a checkpoint that names none
	maps.Copy(free, saved.Free)
	for _, change := range changes(identity.Free, free) {
		r.progress.Note(change + ".")
	}
	if was := min(len(r.resumed.Files)*saved.Batch*saved.Accumulate, r.Plan.Samples); was != r.Plan.StepSamples() {
		r.progress.Note(fmt.Sprintf("A step now takes %d samples instead of %d. The run goes on from the same sample, with the schedule at the same share of the run.",
			r.Plan.StepSamples(), was))
	}
	return nil
}

// uninitialised returns specs whose values are left for Load to fill.
func uninitialised(specs []zero.Spec) []zero.Spec {
	specs = slices.Clone(specs)
	for i := range specs {
		specs[i].Init = nil
	}
	return specs
}

func (r *Rank) load(ctx context.Context) error {
	if r.run.resumed == nil {
		return nil
	}
	return r.Engine.Load(ctx, r.run.checkpointDir())
}

// Inherit calls take for each of the rank's slots whose place in a step had state when the run was saved, on whichever rank.
func (r *Rank) Inherit(take func(slot int, state []byte)) error {
	run, size := r.run, r.run.work.PlaceBytes
	if run.resumed == nil || size == 0 {
		return nil
	}
	run.inheriting.Lock() // so that the process holds one rank's at a time
	defer run.inheriting.Unlock()
	defer run.resumed.Close()
	saved := split{len(run.resumed.Files), run.state.Batch}
	for from, file := range run.resumed.Files {
		var own []byte
		for old := range file.OwnBytes / size {
			place := saved.place(from, old)
			rank, slot := run.Plan.split.slot(place)
			if rank != r.Group.Rank() || place >= run.Plan.StepSamples() {
				continue
			}
			if own == nil {
				var err error
				if own, err = run.resumed.Own(from); err != nil {
					return run.unresumable(err)
				}
			}
			take(slot, own[old*size:][:size])
		}
	}
	return nil
}
