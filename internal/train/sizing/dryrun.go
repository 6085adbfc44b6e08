package sizing

import (
	"context"
	"fmt"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/dryrun"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// dryRun returns what a pass takes at each recompute level. It runs the real pass on a device that has no
// memory and does no work, so there is no formula to keep in step with the model.
func (j Job) dryRun(ctx context.Context) (costs []cost, err error) {
	costs = make([]cost, j.RecomputeLevels)
	for level := range costs {
		if costs[level], err = j.costAt(ctx, level, level > 0); err != nil {
			return nil, err
		}
	}
	return costs, nil
}

// costAt is dryRun for one level. A pass that spills puts what it saves in pages that may leave the device.
func (j Job) costAt(ctx context.Context, level int, spills bool) (c cost, _ error) {
	size, err := j.dryRunAt(ctx, level, spills, func(ctx context.Context, engine *zero.Engine, memory ops.Options, level int) error {
		if pack := memory.SaveHook.Pack; pack != nil {
			memory.SaveHook.Pack = func(ctx context.Context, values device.Buffer) (any, error) {
				c.spilled += int64(values.Size())
				return pack(ctx, values)
			}
		}
		return j.DryRun(ctx, engine, memory, level)
	}, func(k driver.Kernel) { c.multiplyAdds += multiplyAdds(k) })
	if err != nil {
		return cost{}, fmt.Errorf("sizing a pass: %w", err)
	}
	c.ActivationSize = size
	c.Working += j.Slack
	return c, nil
}

// dryRunAt shows observe the kernels that passes launch.
func (j Job) dryRunAt(ctx context.Context, level int, spills bool, passes Passes, observe func(driver.Kernel)) (nn.ActivationSize, error) {
	begun := false
	on, release := dryrun.Observed(func(k driver.Kernel) {
		if begun {
			observe(k)
		}
	})
	defer release()
	pool, err := offload.NewPool(offload.Budget{On: on})
	if err != nil {
		return nn.ActivationSize{}, err
	}
	defer pool.Close()

	config := j.Config
	config.Memory, config.ChunkBytes = pool, 4<<30
	specs := make([]zero.Spec, len(j.Specs))
	for i, spec := range j.Specs {
		specs[i] = Uninitialised(spec, config.Precision)
	}
	engine, err := zero.New(ctx, comm.Single(), specs, config)
	if err != nil {
		return nn.ActivationSize{}, err
	}
	defer engine.Abort()

	// With no working memory each tensor gets addresses of its own, and the peak is still that of one piece.
	var size nn.ActivationSize
	if spills {
		size.Saved = 1 << 40
	}
	activations := nn.NewActivations(pool, size)
	defer activations.Close()
	begun = true
	err = passes(ctx, engine, activations.Options(), level)
	return activations.Peak(), err
}

// Uninitialised returns a spec whose values are left at zero, and kept in the same type by an engine of some precision.
func Uninitialised(spec zero.Spec, precision device.DType) zero.Spec {
	if spec.Source.DType != 0 {
		spec.Encoding = spec.KeptAs(precision)
	}
	spec.Init, spec.Source = nil, zero.Source{}
	return spec
}
