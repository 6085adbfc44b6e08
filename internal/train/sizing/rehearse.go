package sizing

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/backend/dryrun"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// rehearse returns the room that a pass takes at each thrift. It runs the real pass on a device that has no memory and
// does no work, so there is no formula to keep in step with the model.
func (j Job) rehearse(ctx context.Context) ([]nn.ActivationSize, error) {
	sizes := make([]nn.ActivationSize, j.Thrifts)
	for thrift := range sizes {
		var err error
		if sizes[thrift], err = j.rehearseAt(ctx, thrift); err != nil {
			return nil, fmt.Errorf("sizing a pass: %w", err)
		}
		sizes[thrift].Working += j.Slack
	}
	return sizes, nil
}

func (j Job) rehearseAt(ctx context.Context, thrift int) (nn.ActivationSize, error) {
	on, release := dryrun.New()
	defer release()
	pool, err := offload.NewPool(offload.Budget{On: on})
	if err != nil {
		return nn.ActivationSize{}, err
	}
	defer pool.Close()

	specs, config := slices.Clone(j.Specs), j.Config
	for i := range specs {
		specs[i].Init = nil
	}
	config.Memory, config.ChunkBytes = pool, 4<<30
	engine, err := zero.New(ctx, comm.Single(), specs, config)
	if err != nil {
		return nn.ActivationSize{}, err
	}
	defer engine.Abort()

	// With no working memory each tensor gets addresses of its own, and the peak is still that of one piece.
	var size nn.ActivationSize
	if thrift > 0 {
		size.Saved = 1 << 40
	}
	activations := nn.NewActivations(pool, size)
	defer activations.Close()
	err = j.Rehearse(ctx, engine, activations.Options(), thrift)
	return activations.Peak(), err
}
