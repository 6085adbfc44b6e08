package train

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// StateVersion rises only with a change that an earlier program would misread. New keys need none.
const StateVersion = 1

// MaxStateBytes has room for a million evaluations.
const MaxStateBytes = 64 << 20

// A state is what a run keeps as a checkpoint's shared state. docs/checkpoint-format.md specifies its JSON, which is promised
// for good. There is no generator in it, since every random draw follows from the seed and the position.
type state struct {
	Trainer string `json:"trainer"`
	Version int    `json:"version"`
	Position
	Started time.Time `json:"started"`
	// With the number of ranks, these say which places of a step a rank's own state is for.
	Batch      int `json:"batch"`
	Accumulate int `json:"accumulate"`
	// ScheduleEpoch is the number of steps in an epoch when the run started. The schedule goes on counting in those.
	ScheduleEpoch int `json:"schedule_epoch"`

	// FirstLoss is that of the first step whose loss was finite. Divergence is measured against it.
	FirstLoss *float64 `json:"first_loss,omitzero"`

	TrainSeconds float64 `json:"train_seconds"`
	SentBytes    int64   `json:"sent_bytes"`
	Epoch        Epoch   `json:"epoch"`

	Flags   Flags             `json:"flags,omitzero"`
	AtSteps bool              `json:"at_steps,omitzero"` // the run has reached its --steps
	Fixed   map[string]string `json:"fixed"`
	Free    map[string]string `json:"free"`
	Weights weights.Layout    `json:"weights"`
	Own     json.RawMessage   `json:"trainer_state"`
}

// These are the facts of a checkpoint that does not give them.
var (
	unsaidFixed = map[string]string{"--keep-best": "false", "--ema": "0"}
	unsaidFree  = map[string]string{"--device": "cpu", "--norm": "linf", "--ramp": "0", "--beta": "0", "--awp": "0"}
)

// errDamaged is the reason for not resuming from a state that no run would have saved.
var errDamaged = errors.New("its record of the run is damaged")

// readState returns a run's checkpoint, closed, and the state that a trainer, or any if none is named, left in it.
func readState(out, trainer string) (*checkpoint.Checkpoint, state, error) {
	c, err := rundir.CheckpointIn(out).Open()
	if err != nil {
		return nil, state{}, err
	}
	defer c.Close()
	s, err := decodeState(c, trainer)
	return c, s, err
}

func decodeState(c *checkpoint.Checkpoint, trainer string) (s state, err error) {
	if size := c.Files[0].SharedBytes; size > MaxStateBytes {
		return s, fmt.Errorf("its shared state has %s, and a trainer's has at most %s", Bytes(int64(size)), Bytes(MaxStateBytes))
	}
	text, err := c.Shared()
	if err != nil {
		return s, err
	}
	var head struct {
		Trainer string
		Version int
	}
	switch err := json.Unmarshal(text, &head); {
	case err != nil || head.Trainer == "":
		return s, errors.New("it was not saved by one of zeroshard's trainers")
	case trainer != "" && head.Trainer != trainer:
		return s, fmt.Errorf("it was saved by %.40q, and this command is %q", head.Trainer, trainer)
	case head.Version > StateVersion:
		return s, fmt.Errorf("its record of the run has version %d, which takes a newer zeroshard than this one", head.Version)
	}
	s.Fixed, s.Free = maps.Clone(unsaidFixed), maps.Clone(unsaidFree)
	if err := json.Unmarshal(text, &s); err != nil {
		return s, fmt.Errorf("%w (%.200s)", errDamaged, err.Error())
	}
	if s.Free != nil {
		s.Free["--optimizer"] = cmp.Or(s.Free["--optimizer"], s.Fixed["--optimizer"])
	}
	return s, s.check(c.Manifest)
}

// check holds the numbers within bounds that no real run reaches, and that keep sums of them within an int.
func (s state) check(m checkpoint.Manifest) error {
	const most = 1 << 50
	for _, field := range []struct {
		name string
		ok   bool
	}{
		{"version", s.Version >= 1},
		{"step", s.Step >= 1 && s.Step >= m.Steps && s.Step-m.Steps >= m.Skips},
		{"samples", s.Samples >= s.Step && s.Samples <= most},
		{"batch", s.Batch >= 1 && s.Batch <= 1<<20},
		{"accumulate", s.Accumulate >= 1 && s.Accumulate <= 1<<20},
		{"schedule_epoch", s.ScheduleEpoch >= 1 && s.ScheduleEpoch <= 1<<40},
		{"first_loss", s.FirstLoss == nil || *s.FirstLoss >= 0},
		{"train_seconds", s.TrainSeconds >= 0 && s.TrainSeconds <= most},
		{"epoch", s.Epoch.Count >= 0 && s.Epoch.Count <= most && s.Epoch.Seconds >= 0 && s.Epoch.Seconds <= most},
	} {
		if !field.ok {
			return fmt.Errorf("%w (in %q)", errDamaged, field.name)
		}
	}
	return nil
}

// Flags are those of a command line: by name, with its dashes, each value as it was written.
type Flags map[string][]string

// Last returns the value that counts, of a flag that is there and takes only one.
func (f Flags) Last(name string) string { return f[name][len(f[name])-1] }

// Args returns the flags as arguments, in order of name.
func (f Flags) Args() (args []string) {
	for _, name := range slices.Sorted(maps.Keys(f)) {
		for _, value := range f[name] {
			args = append(args, name+"="+value)
		}
	}
	return args
}

// chosenFlags are those whose defaults a trainer may choose from its inputs, or choose otherwise in another release.
var chosenFlags = []string{"--epochs", "--lr", "--schedule", "--method", "--ramp"}

// SavedFlags returns the flags that a run's checkpoint remembers. Unless trainer is empty, the run must be that one's.
// They include the values that were chosen for it, and those come even with the error of one that has no other flags.
//
// A --steps that has been reached is left out, so that resuming goes beyond it. But a run that has yet to write its
// summary keeps it if it is to go on as it was.
func SavedFlags(out, trainer string, asItWas bool) (Flags, error) {
	if rundir.Has(out, rundir.Summary) && !rundir.HasCheckpoint(out) {
		return nil, fmt.Errorf("the run in %s has finished, and kept no checkpoint", out)
	}
	_, s, err := readState(out, trainer)
	if err != nil {
		return nil, err
	}
	flags := Flags{}
	for _, name := range chosenFlags {
		if value, ok := s.Free[name]; ok {
			flags[name] = []string{value}
		}
	}
	maps.Copy(flags, s.Flags)
	switch {
	case s.Flags == nil:
		err = errors.New("the checkpoint has no record of its flags")
	case s.AtSteps && (!asItWas || rundir.Has(out, rundir.Summary)):
		delete(flags, "--steps")
	}
	return flags, err
}

// resume takes the run's state from its checkpoint.
func (r *Run) resume() (err error) {
	if r.resumed, r.state, err = readState(r.Out, r.Command); err != nil {
		return r.unresumable(err)
	}
	r.skipped = r.state.Step - r.resumed.Steps
	return nil
}

// unresumable words the reason why the run cannot go on from its checkpoint, unless that is nil.
func (r *Run) unresumable(reason error) error {
	if reason == nil {
		return nil
	}
	return fmt.Errorf("cannot resume from %s: %w; to start afresh, choose another --out, or pass --overwrite without --resume", r.checkpoints().Path, reason)
}

// SavedState gives a task its saved state before the loop does, and reports whether the run has any.
func (r *Run) SavedState(own any) (resumes bool, err error) {
	if r.resumed != nil && json.Unmarshal(r.state.Own, own) != nil {
		return true, r.unresumable(errDamaged)
	}
	return r.resumed != nil, nil
}

// admit refuses a task that is not the checkpoint's. Otherwise it gives the task its state back, and notes what
// has changed.
func (r *Run) admit() error {
	saved := &r.state
	if changed := changes(r.identity.Fixed, saved.Fixed); changed != nil {
		return errors.New(changed[0] + ", which would make it another run")
	}
	if saved.ScheduleEpoch > r.Plan.Samples || json.Unmarshal(saved.Own, r.task.State) != nil {
		return errDamaged
	}
	if made := r.task.Evaluations; made != nil {
		if !made.sound(saved.Step) {
			return errDamaged
		}
		if byFlag(r.identity.Free)[HeldOutFlag] != saved.Free[HeldOutFlag] { // Losses on two sets cannot be compared.
			r.outdated, *made = *made, nil
		}
	}
	if err := r.checkEnded(); err != nil {
		return err
	}
	r.notef("Resuming after step %d, from %s.", saved.Step, r.checkpoints().Path)
	for _, change := range changes(r.identity.Free, saved.Free) {
		r.progress.Note(change + ".")
	}
	if was := min(len(r.resumed.Files)*saved.Batch*saved.Accumulate, r.Plan.Samples); was != r.Plan.StepSamples() {
		r.notef("A step now takes %d samples instead of %d. The run goes on from the same sample, with the schedule at the same share of the run.",
			r.Plan.StepSamples(), was)
	}
	return nil
}

// leaveToCheckpoint keeps the specs that it holds from being read from anywhere else.
func (r *Run) leaveToCheckpoint(specs []zero.Spec) {
	held := map[string]bool{}
	for _, p := range r.resumed.Params {
		held[p.Name] = true
	}
	for i, spec := range specs {
		if held[spec.Name] {
			specs[i] = sizing.Uninitialised(spec, Precisions[r.Precision])
		}
	}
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
