package train

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// Saving reports whether the run was asked for checkpoints, and so keeps one when it has finished.
func (s Settings) Saving() bool { return s.SaveEvery > 0 || s.Resume }

// due reports whether a checkpoint follows a step in any case.
func (r *Run) due(step int) bool {
	s := &r.Settings
	return s.Saving() && step == r.Plan.Steps || s.SaveEvery > 0 && step%s.SaveEvery == 0
}

// Checkpoint saves the run as it is after a Commit, which calls it whenever the flags ask for that. Weights that have
// diverged are not saved, but the run goes on, since a loss may spike and recover. It is collective.
func (r *Rank) Checkpoint(ctx context.Context) error {
	err := r.save(ctx)
	if errors.Is(err, zero.ErrDiverged) {
		r.warnUnsaved(err)
		return nil
	}
	return err
}

func (r *Rank) warnUnsaved(reason error) {
	if r.Leads() {
		r.run.progress.Note(fmt.Sprintf("Warning: step %d is not saved, and the run goes on: %v.", r.latest.Number, reason))
	}
}

// errOtherRank ends a rank for a failure that another reports.
var errOtherRank = errors.New("another rank has failed")

// Read calls read, which loads a step's samples before any pass. If that fails on any rank, Read saves the steps so far
// and then fails on all. It is collective.
func (r *Rank) Read(ctx context.Context, read func() error) error {
	failure, failures := read(), []float64{0}
	if failure != nil {
		failures[0] = 1
	}
	if err := r.Group.Sum(ctx, failures); err != nil || failures[0] == 0 {
		return cmp.Or(failure, err)
	}
	if r.latest.Number == r.run.Plan.From.Step {
		return cmp.Or(failure, errOtherRank)
	}
	switch err := r.save(ctx); {
	case failure == nil:
		return errOtherRank
	case err != nil:
		return fmt.Errorf("%w; the run could not be saved (%s)", failure, err.Error())
	}
	return fmt.Errorf("%w; step %d is saved, and once the data is as it was, %s goes on from it", failure, r.latest.Number, resumeFlags(r.run.Settings.Out))
}

func (r *Rank) saveAndStop(ctx context.Context) error {
	if err := r.save(ctx); err != nil {
		return err
	}
	return stopped{r.latest.Number, r.run.Plan.Steps, r.run.Settings.Out}
}

// A saveError is a failure to write a checkpoint. All ranks get it.
type saveError struct{ error }

func (e saveError) Unwrap() error { return e.error }

// save fails if the weights have diverged.
func (r *Rank) save(ctx context.Context) error {
	return r.autosave.time(func() error {
		if err := r.CheckDivergence(ctx); err != nil {
			return err
		}
		return r.Untimed(func() error { return r.writeCheckpoint(ctx) })
	})
}

func (r *Rank) writeCheckpoint(ctx context.Context) (err error) {
	var extra zero.Extra
	if r.Places != nil {
		extra.Own = r.Places()
	}
	if r.Leads() {
		if extra.Shared, err = r.run.shared(r.Engine); err != nil {
			return err
		}
		if err := r.run.dir.Sync(); err != nil {
			return err
		}
	}
	if err = r.Engine.SaveWith(ctx, r.run.checkpointDir(), extra); err == nil {
		return nil
	}
	if rundir.HasCheckpoint(r.run.Settings.Out) {
		err = fmt.Errorf("%w; the last checkpoint is whole, and --resume goes on from it", err)
	}
	return saveError{err}
}

func (r *Run) shared(engine *zero.Engine) (_ []byte, err error) {
	s, identity := r.state, r.Settings.identity(r.work.Identity)
	s.Batch, s.Accumulate, s.Weights = r.Settings.Batch, r.Settings.Accumulate, r.work.Weights(engine)
	s.Flags, s.Fixed, s.Free = r.Settings.Flags, byFlag(identity.Fixed), byFlag(identity.Free)
	s.AtSteps = r.Settings.Steps > 0 && s.Step >= r.Settings.Steps
	if s.Own, err = json.Marshal(r.work.State); err != nil {
		return nil, err
	}
	return json.Marshal(s)
}

// A stopped is the error of a run that was asked to stop, and has saved.
type stopped struct {
	step, steps int
	out         string
}

func (s stopped) Error() string {
	return fmt.Sprintf("interrupted after step %d of %d, which is saved; to carry on, repeat the command with %s", s.step, s.steps, resumeFlags(s.out))
}

func resumeFlags(out string) string {
	if strings.ContainsAny(out, " \t'") {
		out = strconv.Quote(out)
	}
	return "--resume --out " + out
}

// placeBytes returns the size of the state that so many ranks have for their places.
func (r *Run) placeBytes(ranks int) int64 {
	s := &r.Settings
	return int64(r.work.PlaceBytes) * int64(min(ranks*s.Batch*s.Accumulate, r.Plan.Samples))
}

func (r *Run) checkpointBytes(job sizing.Job) int64 {
	return job.CheckpointBytes() + r.placeBytes(job.Ranks)
}

// placesHeap is for the copy of that state in a save, or for a rank's of the checkpoint.
func (r *Run) placesHeap(local int) int64 {
	heap := r.placeBytes(local)
	if r.resumed != nil && heap > 0 {
		for _, file := range r.resumed.Files {
			heap = max(heap, int64(file.OwnBytes))
		}
	}
	return heap
}

// checkRoom refuses a run whose results or checkpoints would not fit. If none was asked for, that is a warning.
func (r *Run) checkRoom(job sizing.Job) error {
	if err := checkRoom(r.Settings.Out, r.work.Results, "the results"); err != nil {
		return fmt.Errorf("%w; free some, or choose another --out", err)
	}
	if r.Plan.From.Step == r.Plan.Steps {
		return nil
	}
	err := r.checkSaving(r.checkpointBytes(job))
	if err == nil || r.Settings.Saving() {
		return err
	}
	r.progress.Note(fmt.Sprintf("Warning: if this run is interrupted, it will not be able to save: %v.", err))
	return nil
}

func (r *Run) checkSaving(size int64) error {
	if own := r.placeBytes(1); own > checkpoint.MaxExtra {
		return fmt.Errorf("a rank's samples of a step keep %s of state, and a checkpoint takes %s; lower --batch or --accumulate",
			Bytes(own), Bytes(checkpoint.MaxExtra))
	}
	needed, what := r.work.Results+size, "the results and a checkpoint"
	if r.Settings.Saving() {
		var taken int64
		if r.resumed != nil {
			taken = r.resumed.Bytes()
			_ = rundir.CheckpointIn(r.Settings.Out).Tidy() // What a save cut short has left is as good as free.
		}
		needed, what = needed+max(size-taken, 0), "the results and the two checkpoints that exist during a save"
	}
	if err := checkRoom(r.Settings.Out, needed, what); err != nil {
		return fmt.Errorf("%w; free some, or choose another --out", err)
	}
	return nil
}

func isStopped(err error) bool {
	_, ok := errors.AsType[stopped](err)
	return ok
}
