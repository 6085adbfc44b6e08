package train

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

func (r *Run) checkpoints() checkpoint.Folder { return rundir.CheckpointIn(r.Out) }

// saveWeights replaces the task's file of weights. It fails if they have diverged.
func (r *rank) saveWeights(ctx context.Context) error {
	if err := r.checkDivergence(ctx); err != nil {
		return err
	}
	return r.writeWeights(ctx, r.layout())
}

func (r *rank) writeWeights(ctx context.Context, layout weights.Layout) error {
	if layout.Average {
		if err := r.Engine.UseAverage(ctx); err != nil {
			return err
		}
	}
	if r.leads() {
		if err := r.dir.Write(layout.File, func(w io.Writer) error { return layout.WriteMasters(ctx, w, r.Engine) }); err != nil {
			return err
		}
	}
	return r.Engine.Restore(ctx) // The other ranks serve their shards while they wait here.
}

// checksumBase ends the first step's passes, which have just read the same files. No later save then waits for them, or depends on them.
func (r *rank) checksumBase(ctx context.Context) error {
	defer r.untimed()()
	return r.Engine.ChecksumSources(ctx)
}

// A saveError is a failure to write a checkpoint. All ranks get it.
type saveError struct{ error }

func (e saveError) Unwrap() error { return e.error }

// save writes a checkpoint of the run as it is after a step. It fails if the weights have diverged.
func (r *rank) save(ctx context.Context) (err error) {
	defer r.autosave.time()()
	if err := r.checkDivergence(ctx); err != nil {
		return err
	}
	defer r.untimed()()
	extra := zero.Extra{OmitSources: r.task.OmitsSources}
	if r.task.PlaceBytes > 0 {
		extra.Own = r.learner.Places()
	}
	if r.leads() {
		if extra.Shared, err = r.encodeState(); err != nil {
			return err
		}
		if err := r.dir.Sync(); err != nil {
			return err
		}
	}
	if err = r.Engine.SaveWith(ctx, r.checkpoints().Path, extra); err == nil {
		return nil
	}
	if rundir.HasCheckpoint(r.Out) {
		err = fmt.Errorf("%w; the last checkpoint is whole, and --resume goes on from it", err)
	}
	return saveError{err}
}

func (r *rank) encodeState() (_ []byte, err error) {
	s := r.state
	s.Batch, s.Accumulate, s.Weights = r.Batch, r.Accumulate, r.layout()
	s.Flags, s.Fixed, s.Free = r.Flags, byFlag(r.identity.Fixed), byFlag(r.identity.Free)
	s.AtSteps = r.Steps > 0 && s.Step >= r.Steps
	if s.Own, err = json.Marshal(r.task.State); err != nil {
		return nil, err
	}
	return json.Marshal(s)
}

// trySave lets the run go on unsaved if its weights have diverged, since a loss may spike and recover. Nor does any
// other failure to write end the run, unless the user asked for the checkpoint.
func (r *rank) trySave(ctx context.Context, asked bool) error {
	err := r.save(ctx)
	_, unwritten := errors.AsType[saveError](err)
	if goesOn := errors.Is(err, zero.ErrDiverged) || unwritten && !asked && ctx.Err() == nil; !goesOn {
		return err
	}
	if r.leads() {
		r.notef("Warning: step %d is not saved, and the run goes on: %v.", r.latest.Number, err)
	}
	return nil
}

// A stopped is the error of a run that was asked to stop, and has saved.
type stopped struct{ error }

func (r *rank) saveAndStop(ctx context.Context) error {
	if err := r.save(ctx); err != nil {
		return err
	}
	return stopped{fmt.Errorf("interrupted after step %d of %d, which is saved; to carry on, repeat the command with %s",
		r.latest.Number, r.Plan.Steps, resumeFlags(r.Out))}
}

// errOtherRank ends a rank for a failure that another reports.
var errOtherRank = errors.New("another rank has failed")

// read has the learner load a step's samples. If that fails on any rank, it saves the steps so far and then fails on all.
func (r *rank) read(ctx context.Context, step Step) error {
	if r.learner.Read == nil {
		return nil
	}
	failure := r.learner.Read(step)
	failures := []float64{vote(failure != nil)}
	if err := r.Group.Sum(ctx, failures); err != nil || failures[0] == 0 {
		return cmp.Or(failure, err)
	}
	if r.latest.Number == r.Plan.From.Step {
		return cmp.Or(failure, errOtherRank)
	}
	switch err := r.save(ctx); {
	case failure == nil:
		return errOtherRank
	case err != nil:
		return fmt.Errorf("%w; the run could not be saved (%s)", failure, err.Error())
	}
	return fmt.Errorf("%w; step %d is saved, and once the data is as it was, %s goes on from it", failure, r.latest.Number, resumeFlags(r.Out))
}

func resumeFlags(out string) string { return "--resume --out " + Quoted(out) }

// Quoted returns a path as one word of a command that the user is told to run.
func Quoted(path string) string {
	if strings.ContainsAny(path, " \t'") {
		return strconv.Quote(path)
	}
	return path
}

// placeBytes returns the size of the state that so many ranks have for their places.
func (r *Run) placeBytes(ranks int) int64 {
	return int64(r.task.PlaceBytes) * int64(min(ranks*r.Batch*r.Accumulate, r.Plan.Samples))
}

func (r *Run) checkpointBytes() int64 {
	return r.machine.job.CheckpointBytes() + r.placeBytes(r.machine.job.Ranks)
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
