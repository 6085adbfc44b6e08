package train

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
)

// resume takes the run's state from its checkpoint.
func (r *Run) resume() (err error) {
	if r.resumed, r.state, err = readState(r.Out, r.Command); err != nil {
		return r.unresumable(err)
	}
	r.skipped, r.skips = r.state.Step-r.resumed.Steps, r.resumed.Skips
	return nil
}

// unresumable words the reason why the run cannot go on from its checkpoint, unless that is nil.
func (r *Run) unresumable(reason error) error {
	if reason == nil {
		return nil
	}
	return fmt.Errorf("cannot resume from %s: %w; to start afresh, choose another --out, or pass --overwrite without --resume", r.checkpoints().Path, reason)
}

// SavedState gives a task its saved state before Train does, and reports whether the run has any.
func (r *Run) SavedState(own any) (resumes bool, err error) {
	if r.resumed != nil && json.Unmarshal(r.state.Own, own) != nil {
		return true, r.unresumable(errDamaged)
	}
	return r.resumed != nil, nil
}

// admit refuses a task that is not the checkpoint's. Otherwise it gives the task its state back, and notes what
// has changed.
func (r *Run) admit() error {
	saved, identity := &r.state, r.identity
	if changed := changes(identity.Fixed, saved.Fixed); changed != nil {
		return errors.New(changed[0] + ", which would make it another run")
	}
	if saved.ScheduleEpoch > r.Plan.Samples || json.Unmarshal(saved.Own, r.task.State) != nil {
		return errDamaged
	}
	if made := r.task.Evaluations; made != nil && !made.sound(saved.Step) {
		return errDamaged
	}
	if r.task.Watch != nil {
		if err := r.checkWatch(r.task.Watch); err != nil {
			return err
		}
	}
	r.notef("Resuming after step %d, from %s.", saved.Step, r.checkpoints().Path)
	free := map[string]string{"--device": "cpu"} // for a checkpoint that names none
	maps.Copy(free, saved.Free)
	for _, change := range changes(identity.Free, free) {
		r.progress.Note(change + ".")
	}
	if was := min(len(r.resumed.Files)*saved.Batch*saved.Accumulate, r.Plan.Samples); was != r.Plan.StepSamples() {
		r.notef("A step now takes %d samples instead of %d. The run goes on from the same sample, with the schedule at the same share of the run.",
			r.Plan.StepSamples(), was)
	}
	return nil
}

// inherit gives the learner the state that each of its places in a step had when the run was saved, on whichever rank.
func (r *rank) inherit() error {
	size := r.task.PlaceBytes
	if r.resumed == nil || size == 0 {
		return nil
	}
	r.inheriting.Lock() // so that the process holds one rank's at a time
	defer r.inheriting.Unlock()
	defer r.resumed.Close()
	saved := split{len(r.resumed.Files), r.state.Batch}
	for from, file := range r.resumed.Files {
		var own []byte
		for old := range file.OwnBytes / size {
			place := saved.place(from, old)
			rank, slot := r.Plan.split.slot(place)
			if rank != r.Group.Rank() || place >= r.Plan.StepSamples() {
				continue
			}
			if own == nil {
				var err error
				if own, err = r.resumed.Own(from); err != nil {
					return r.unresumable(err)
				}
			}
			r.learner.Inherit(slot, own[old*size:][:size])
		}
	}
	return nil
}
