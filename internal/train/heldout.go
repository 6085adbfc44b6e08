package train

import (
	"cmp"
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/dustin/go-humanize/english"

	"github.com/zeroshard/zeroshard/internal/train/rundir"
)

// HeldOutFlag is that of the free [Fact] which describes the data of a task's Evaluations.
const HeldOutFlag = "--eval-data"

// An Evaluation is the loss on held-out data after a number of steps.
type Evaluation struct {
	Step int          `json:"step"`
	Loss rundir.Float `json:"eval_loss"`
}

// badness is the loss, but puts one that is not a number above all others.
func (e Evaluation) badness() float64 {
	if !e.Loss.Finite() {
		return math.MaxFloat64
	}
	return float64(e.Loss)
}

// Evaluations are all that a run has made on its present held-out data, in order of step.
type Evaluations []Evaluation

// Last returns the latest, of one or more.
func (all Evaluations) Last() Evaluation { return all[len(all)-1] }

// Best returns the earliest with the lowest loss, of one or more.
func (all Evaluations) Best() Evaluation {
	return slices.MinFunc(all, func(a, b Evaluation) int { return cmp.Compare(a.badness(), b.badness()) })
}

// noise is the rise in a loss that is not yet a turn: 2% in perplexity. A share of the loss would take any flicker of one
// that is near zero for a turn.
const noise = 0.02

// turned reports whether the latest is clearly worse than the best.
func (all Evaluations) turned() bool { return all.Last().badness()-all.Best().badness() > noise }

// reach reports whether the latest is of a step.
func (all Evaluations) reach(step int) bool { return len(all) > 0 && all.Last().Step == step }

// sound reports whether a run that has taken so many steps could have made them.
func (all Evaluations) sound(steps int) bool {
	previous := -1
	for _, e := range all {
		if e.Step <= previous || e.Step > steps {
			return false
		}
		previous = e.Step
	}
	return true
}

// EvalEvery returns a number of steps between evaluations that is few enough to show a turn, in a run whose held-out
// data is some share of the size of its training data. There is one by halfway through so many steps, whatever it costs.
func (p Plan) EvalEvery(steps int, share float64) int {
	epoch := p.StepsPerEpoch
	often := epoch / ceilDiv(4*epoch, p.Steps) // at each epoch's end, and four times in a run
	// Scoring a token takes under half the time of learning it, so this leaves evaluation under a fifth of the run.
	affordable := int(math.Ceil(2 * share * float64(epoch)))
	if affordable > epoch {
		affordable = ceilDiv(affordable, epoch) * epoch
	}
	return max(often, min(affordable, ceilDiv(steps, 2)))
}

// evaluationDue reports whether one follows the latest step. That of the last waits until the weights are saved, unless
// it decides which those are.
func (r *rank) evaluationDue() bool {
	switch step := r.latest.Number; {
	case r.learner.Evaluate == nil:
		return false
	case step == r.Plan.Steps:
		return r.task.KeepBest
	default:
		return step%r.task.EvalEvery == 0
	}
}

// evaluate scores the weights as they are, and keeps them if that is asked for and they are the best.
func (r *rank) evaluate(ctx context.Context) (*rundir.Float, error) {
	defer r.untimed()()
	e, err := r.scoreAs(ctx, r.latest.Number)
	if err == nil && r.task.KeepBest && r.evaluations.Best().Step == e.Step {
		err = r.keep(ctx)
	}
	return &e.Loss, err
}

// scoreAs records the held-out loss of the engine's weights, which are those of a step, in place of any earlier record.
func (r *rank) scoreAs(ctx context.Context, step int) (Evaluation, error) {
	loss, err := r.learner.Evaluate(ctx)
	if err != nil {
		return Evaluation{}, err
	}
	if r.evaluations.reach(step) {
		r.evaluations = r.evaluations[:len(r.evaluations)-1]
	}
	r.evaluations = append(r.evaluations, Evaluation{step, rundir.Float(loss)})
	if r.leads() {
		*r.task.Evaluations = r.evaluations
		line := fmt.Sprintf("eval_loss %.4f after %s", loss, english.Plural(step, "step", ""))
		if best := r.evaluations.Best(); r.evaluations.turned() {
			line += fmt.Sprintf(", up from %.4f at step %d", best.Loss, best.Step)
		}
		r.progress.Note(line)
	}
	return r.evaluations.Last(), nil
}

// evaluateFirst makes the evaluation that goes before the steps: the first on this held-out data, or one that has become
// due since the checkpoint was saved.
func (r *rank) evaluateFirst(ctx context.Context) error {
	step, last := r.latest.Number, r.latest.Number == r.Plan.Steps
	if r.learner.Evaluate == nil || last && !r.task.KeepBest {
		return nil
	}
	if len(r.evaluations) > 0 && (!r.evaluationDue() || r.evaluations.reach(step)) {
		return nil
	}
	if err := r.rescoreKept(ctx); err != nil {
		return err
	}
	loss, err := r.evaluate(ctx)
	if err == nil && step > 0 && r.leads() {
		done := r.untimed()
		err = r.dir.Amend(step, *loss)
		done()
	}
	if err != nil || !last {
		return err
	}
	return r.trySave(ctx, true) // No step is left to do it, and the checkpoint must keep what the results will.
}

// evaluateLast scores the final weights if that is still to do, and says what the evaluations have shown.
func (r *rank) evaluateLast(ctx context.Context) error {
	if r.learner.Evaluate == nil {
		return nil
	}
	if !r.task.KeepBest {
		if _, err := r.evaluate(ctx); err != nil {
			return err
		}
	}
	if !r.leads() {
		return nil
	}
	best, turned := r.evaluations.Best(), r.evaluations.turned()
	if turned {
		r.notef("The held-out loss has turned upward: it was best at step %d, with %.4f, and ends at %.4f.", best.Step, best.Loss, r.evaluations.Last().Loss)
	}
	switch {
	case r.task.KeepBest && best.Step == 0:
		r.notef("Warning: no step that was measured beat the start, so the weights kept are those of step 0. Try a lower --lr.")
	case r.task.KeepBest:
		r.notef("Kept the weights of step %d.", best.Step)
	case turned && best.Step == 0:
		r.notef("Warning: the results are worse on the held-out data than the model was. Try a lower --lr.")
	case turned:
		r.notef("The results have the last step's weights. A new run with --keep-best keeps the best.")
	}
	return nil
}
