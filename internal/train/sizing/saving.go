package sizing

import (
	"cmp"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/engine/update"
	"github.com/zeroshard/zeroshard/zero"
)

// saving returns what a process takes to save or load a checkpoint. Any job that trains may be told to stop and save.
func (j Job) saving() int64 {
	if j.Config.Rule == nil {
		return 0
	}
	return int64(j.Local) * checkpoint.Memory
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
