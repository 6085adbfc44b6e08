package train

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// Under KeepBest or GoesBack, each parameter that is not frozen has a frozen copy in the engine. That holds its weights as of
// the best evaluation, or of the last verdict to keep them. So the copies are sharded and offloaded like any weights, and a
// checkpoint has them together with the state that names their step.

// keptPrefix makes a parameter's name that of its copy. It is part of the checkpoints' format.
const keptPrefix = "kept."

func isKept(param string) bool { return strings.HasPrefix(param, keptPrefix) }

// keptPiece is about how many weights are copied at a time.
const keptPiece = 1 << 18

// keptSpecs returns those of the parameters that have a copy.
func (t Task) keptSpecs() []zero.Spec {
	if !t.KeepBest && !t.GoesBack {
		return nil
	}
	return slices.DeleteFunc(slices.Clone(t.Specs), func(spec zero.Spec) bool { return spec.Frozen })
}

// engineSpecs returns the task's specs as they are now, and those of the copies.
func (t Task) engineSpecs() []zero.Spec {
	specs := slices.Clone(t.Specs)
	for _, spec := range t.keptSpecs() {
		specs = append(specs, zero.Spec{Name: keptPrefix + spec.Name, Shape: spec.Shape, Frozen: true, Precision: device.Float32})
	}
	return specs
}

func rowLen(spec zero.Spec) int { return safetensors.Elements(spec.Shape[min(len(spec.Shape), 1):]) }

// pieceLen returns the most weights that a rank reads at a time, of a parameter or of its copy.
func (t Task) pieceLen() (most int) {
	for _, spec := range t.keptSpecs() {
		most = max(most, keptPiece, rowLen(spec))
	}
	return most
}

// layout says what the run's file of weights holds.
func (r *rank) layout() weights.Layout { return r.layoutOf(r.task.KeepBest) }

// layoutOf returns that of the copies, for the parameters that have one, or else that of the weights or their average.
func (r *rank) layoutOf(copies bool) weights.Layout {
	layout := r.task.Layout(r.Engine)
	layout.Tensors = slices.DeleteFunc(layout.Tensors, func(t weights.Tensor) bool { return isKept(t.Param) })
	layout.Average = r.task.Average > 0 && !copies
	for i, t := range layout.Tensors {
		if copies && !r.Engine.Param(t.Param).Frozen() {
			layout.Tensors[i].Param = keptPrefix + t.Param
		}
	}
	return layout
}

// eachPiece calls move on the same rows of each parameter and of its copy, until that fails.
func (r *rank) eachPiece(move func(live, kept *zero.Param) error) error {
	for _, spec := range r.task.keptSpecs() {
		live, kept, rows := r.Engine.Param(spec.Name), r.Engine.Param(keptPrefix+spec.Name), max(keptPiece/rowLen(spec), 1)
		if live.Len() <= keptPiece {
			if err := move(live, kept); err != nil {
				return err
			}
			continue
		}
		for lo := 0; lo < spec.Shape[0]; lo += rows {
			hi := min(lo+rows, spec.Shape[0])
			if err := move(live.Rows(lo, hi), kept.Rows(lo, hi)); err != nil {
				return err
			}
		}
	}
	return nil
}

// keep gives the copies the weights as they are.
func (r *rank) keep(ctx context.Context) error {
	buffer := make([]float32, r.task.pieceLen())
	return r.eachPiece(func(live, kept *zero.Param) error { return copyMaster(ctx, kept, live, buffer) })
}

// goBack gives the weights the values of their copies. The optimizer starts afresh, since its state leads away from those.
func (r *rank) goBack(ctx context.Context) error {
	for _, spec := range r.task.keptSpecs() {
		if spec.Kind == zero.Buffer {
			continue
		}
		if err := r.Engine.Param(spec.Name).WriteState(ctx, 0); err != nil {
			return err
		}
	}
	buffer := make([]float32, r.task.pieceLen())
	return r.eachPiece(func(live, kept *zero.Param) error { return copyMaster(ctx, live, kept, buffer) })
}

func copyMaster(ctx context.Context, to, from *zero.Param, buffer []float32) error {
	values := buffer[:from.Len()]
	if err := from.ReadMaster(ctx, values); err != nil {
		return err
	}
	return to.WriteMaster(ctx, values)
}

// load gives the engine the run's checkpoint. The copies are all that either may lack.
func (r *rank) load(ctx context.Context) error {
	loaded, err := r.Engine.LoadWith(ctx, r.checkpoints().Path, zero.LoadOptions{Partial: true})
	if odd := slices.DeleteFunc(slices.Concat(loaded.Missing, loaded.Unused), isKept); err == nil && len(odd) > 0 {
		return r.unresumable(fmt.Errorf("only one of it and the model has the parameter %.80q", odd[0]))
	}
	return err
}

// swapKept exchanges the weights with their copies.
func (r *rank) swapKept(ctx context.Context) error {
	first, second := make([]float32, r.task.pieceLen()), make([]float32, r.task.pieceLen())
	return r.eachPiece(func(live, kept *zero.Param) error {
		a, b := first[:live.Len()], second[:live.Len()]
		if err := cmp.Or(live.ReadMaster(ctx, a), kept.ReadMaster(ctx, b)); err != nil {
			return err
		}
		return cmp.Or(live.WriteMaster(ctx, b), kept.WriteMaster(ctx, a))
	})
}

// rescoreKept lets the weights that were kept on other held-out data compete on this.
func (r *rank) rescoreKept(ctx context.Context) error {
	if !r.task.KeepBest || len(r.outdated) == 0 || r.outdated.Best().Step == r.latest.Number {
		return nil
	}
	defer r.untimed()()
	if err := r.swapKept(ctx); err != nil {
		return err
	}
	if _, err := r.scoreAs(ctx, r.outdated.Best().Step); err != nil {
		return err
	}
	return r.swapKept(ctx)
}

// rescueKept writes the copies if a run's failure is that it has diverged since they were made, unless they are only what
// it started from. It returns the failure.
func (r *rank) rescueKept(ctx context.Context, failure error) error {
	if !errors.Is(failure, zero.ErrDiverged) {
		return failure
	}
	step := r.keptStep
	if r.task.KeepBest {
		step = r.evaluations.Best().Step
	}
	if step == 0 {
		return cmp.Or(r.Group.Sum(ctx, nil), failure) // No rank fails before the leader has recorded the step.
	}
	if err := r.writeWeights(ctx, r.layoutOf(true)); err != nil {
		return err
	}
	return fmt.Errorf("%w, though %s has the best weights, of step %d", failure, filepath.Join(r.Out, r.layout().File), step)
}
