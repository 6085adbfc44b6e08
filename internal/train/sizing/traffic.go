package sizing

import (
	"cmp"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/zero"
)

// DiskTraffic estimates the bytes that a process reads and writes in a step.
func (j Job) DiskTraffic(s Sizes) (read, written int64) {
	if s.Disk == 0 {
		return 0, 0
	}
	e, passes, saved := s.Engine, int64(j.Passes), s.Activations.Saved
	// With no room to spare, a pass reads the weights forward and backward and adds to the gradient, and the update
	// reads and writes the rest.
	read = passes*(2*e.Weights+e.Gradients+saved) + e.Masters + e.State
	written = passes*(e.Gradients+saved) + e.Trained + e.Masters + e.State
	// What stays in memory saves its share of that.
	share := float64(j.Local) * float64(j.Placement(s).Disk) / float64(s.stored())
	return int64(share * float64(read)), int64(share * float64(written))
}

// NetworkTraffic estimates the bytes that a rank receives from the others in a step. It sends as many.
func (j Job) NetworkTraffic(s Sizes) int64 {
	var whole int64
	for _, spec := range j.Specs {
		passes, uses := int64(j.Passes), int64(1)
		if spec.Name == j.Tied {
			uses = 2
		}
		gathers := uses + 1 + int64(min(s.Recompute, 1)) // forward, backward, and to compute activations again
		weights, gradient := Elements(spec)*int64(j.precision(spec).Size()), 4*Elements(spec)
		switch {
		case j.Config.Stage == zero.Stage3 && spec.Frozen:
			whole += passes * gathers * weights
		case j.Config.Stage == zero.Stage3:
			whole += passes * (gathers*weights + uses*gradient)
		case spec.Frozen:
		case j.Config.Stage == zero.Stage2:
			whole += passes*uses*gradient + weights
		default:
			whole += gradient + weights
		}
	}
	return whole / int64(j.Ranks) * int64(j.Ranks-1)
}

// CheckpointBytes returns a close upper bound on one checkpoint of all the ranks, without the trainer's own state.
// During a save there are two. The job must train, by one rule, and have passed [Fit].
func (j Job) CheckpointBytes() int64 {
	rule, _ := update.Compile(j.Config.Rule)
	params := make([]checkpoint.Param, len(j.Specs))
	for i, spec := range j.Specs {
		params[i] = checkpoint.Param{Name: spec.Name, Shape: spec.Shape, DType: device.Float32, State: rule.State}
		if spec.Frozen || spec.Kind == zero.Buffer {
			params[i].DType, params[i].State = j.precision(spec), nil
		}
	}
	return checkpoint.Size(params, j.Ranks)
}

// precision returns the type in which the model sees a parameter.
func (j Job) precision(spec zero.Spec) device.DType {
	if spec.Kind == zero.Buffer {
		return cmp.Or(spec.Precision, device.Float32)
	}
	return cmp.Or(spec.Precision, j.Config.Precision, device.Float32)
}
