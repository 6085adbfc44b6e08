// Package train is the one training loop, and all that it owns: the order of samples, the schedule, metrics, requests to
// stop, saving, resuming and the report. [Train] is the whole of a run, and loop.go is one rank's part in it.
package train

import (
	"context"

	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/internal/train/report"
	"github.com/zeroshard/zeroshard/internal/train/rundir"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// A Trainer is one kind of training, such as fine-tuning. [Train] calls its methods in this order.
type Trainer interface {
	// Open reads and checks the inputs, and says what there is to train.
	Open(context.Context, *Run) (Task, error)
	// Conclude is called once the weights are in the run's folder, and the engines' memory is free again. It returns the
	// content of summary.json, a pointer to a struct that embeds a [Summary] for the loop to fill in.
	Conclude(context.Context) (Results, error)
	// Annotate then gives the report its titles and pictures, in the leading process.
	Annotate(*report.Report)
	// Close is called in any case.
	Close()
}

// A Task is what a trainer brings to the loop: a model, the shape of its data, and a [Learner] for each rank.
// Parts, MayKnowData and the fields after State may be left out.
type Task struct {
	sizing.Workload
	Samples int
	// Parts is the number of the engine's passes into which the task cuts each of the plan's, or 0 for one.
	Parts int
	// MayKnowData says that the model may have learnt some of the samples before, so that their loss starts low.
	MayKnowData bool
	// Load makes the specs take their values, and says what a checkpoint must know the task by. That may be slow, so it
	// is called only once the budget has been accepted.
	Load func(context.Context) (Identity, error)
	// Bind returns the learner of a rank whose engine has its weights.
	Bind func(Worker) (Learner, error)

	// Describe writes what goes with the weights to the run's folder, before the first step.
	Describe func(*rundir.Dir) error
	// Layout says what the folder's file of weights holds. The result is the caller's to change.
	Layout func(*zero.Engine) weights.Layout
	// Card returns the model card, once the summary is whole but for its peaks of memory. It may be nil.
	Card func() rundir.Card
	// ResultBytes is about how much the folder will hold.
	ResultBytes int64

	// State points to the task's part of a checkpoint, which is saved as JSON. Evaluations points into it, unless
	// it is nil, and the loop keeps it up to date.
	State       any
	Evaluations *Evaluations
	// EvalEvery is the number of steps between evaluations, if the learners make any. The start and the end get one too.
	EvalEvery int
	// KeepBest makes the run's weights those of the best evaluation, instead of the last step's.
	KeepBest bool
	// Looks is the number of times that the learners Watch the weights. The last is at the end of the last epoch.
	Looks int
	// GoesBack gives the engine room for a copy of the weights, for their verdicts.
	GoesBack bool
	// As of the checkpoint, KeptStep is that of the copy, or 0, and Ended says that a verdict had ended the run.
	KeptStep int
	Ended    bool
	// Average is the decay of a moving average of the weights, which takes their place in the results. 0 means none.
	Average float64
	// PlaceBytes is the size of what each place of a step carries over to the next: see [Learner].
	PlaceBytes int
}

// A Learner is a task on one rank. The functions that take a context are called on all ranks together.
type Learner struct {
	// Learn makes a step's passes, and so leaves its gradients in the engine.
	Learn func(context.Context, Step) (Tally, error)
	// Loss returns the sum of the losses on some samples, and how many those are. It changes neither the model nor the task.
	Loss func(ctx context.Context, samples []int) (loss, count float64, err error)

	// The rest may be nil.

	// Read loads a step's samples before Learn. If that fails on any rank, the steps so far are saved.
	Read func(Step) error
	// Evaluate returns the loss on held-out data, for the task's Evaluations.
	Evaluate func(context.Context) (float64, error)
	// Watch looks at the weights after a step, as often as the task's Looks say. All ranks must reach the same verdict.
	Watch func(context.Context, Step) (Verdict, error)
	// Adopt reports whether to keep the weights that the run resumes with, which are those of a step.
	Adopt func(ctx context.Context, step int) (bool, error)
	// Places returns PlaceBytes of state for each of the rank's first slots, which are its places in a step. After
	// resuming, Inherit takes each back, whichever rank had saved it.
	Places  func() []byte
	Inherit func(slot int, state []byte)
}

// A Tally holds sums over a rank's samples. A classifier counts those that it got right; a language model counts the
// tokens that it predicted, and its loss is a mean over those.
type Tally struct{ Loss, Correct, Tokens float64 }

// Progress hears how a run or a score is going, from one goroutine at a time.
type Progress interface {
	// Note says what has been found or is about to be done.
	Note(text string)
	// Reading says how much of a file has been downloaded or tokenised.
	Reading(file string, done, total int64)
	// Checking says how many of a set's pictures have been found sound.
	Checking(done, total int)
	// Start is called once every input has been accepted, just before the first step.
	Start(Plan, sizing.Sizes)
	Step(rundir.Step)
	Epoch(sums Epoch, last rundir.Step)
	// Trained is called once the steps are over, and the weights are in the run's folder.
	Trained(out string)
	// Scoring says what share of a score is done.
	Scoring(share float64)
}
