package train

import (
	"context"
	"errors"
	"fmt"

	"github.com/zeroshard/zeroshard/internal/ranks/launch"
	"github.com/zeroshard/zeroshard/internal/train/sizing"
	"github.com/zeroshard/zeroshard/zero"
)

// A Dataset is one that processes can compare.
type Dataset interface {
	Len() int
	Fingerprint() uint64
}

// AgreeOn checks that every process has read the same data for a flag. It is collective.
func (r Resources) AgreeOn(ctx context.Context, flag string, data Dataset) error {
	return r.Crew.Agree(ctx, "their "+flag, "give every machine the same files", func() ([]string, error) {
		return []string{describe(data)}, nil
	})
}

// AgreeOnModel checks that every process has the same facts about its model. It is collective.
func (r Resources) AgreeOnModel(ctx context.Context, facts func() ([]string, error)) error {
	return r.Crew.Agree(ctx, "their --model", "give every machine the same files", facts)
}

// agreeOnWeights checks that every process has the same tensors. A rank reads its shards from its own machine's files,
// so two versions of them would otherwise be mixed unnoticed.
func (r Resources) agreeOnWeights(ctx context.Context, specs []zero.Spec) error {
	return r.AgreeOnModel(ctx, func() ([]string, error) {
		sum, err := checksum(nil, specs)
		return []string{fmt.Sprintf("%d tensors whose first weights have the checksum %08x", len(specs), sum)}, err
	})
}

// fit sizes a job for this process's budget. Ranks must have the same chunks and make the same passes, so all take the
// choice of the process with the least room. It is collective.
func (r Resources) fit(ctx context.Context, job sizing.Job) (sizing.Sizes, error) {
	sizes, err := r.fitAlone(ctx, job)
	if err != nil {
		return sizes, err
	}
	choices, err := launch.Gather(ctx, r.Crew, "the choice of chunks", sizes.Choice)
	if err != nil {
		return sizes, err
	}
	if job.Choice = new(sizing.Leanest(choices)); *job.Choice == sizes.Choice {
		return sizes, nil
	}
	return sizing.Fit(ctx, job, sizes.Budget)
}

func (r Resources) fitAlone(ctx context.Context, job sizing.Job) (sizing.Sizes, error) {
	budget, err := r.Budget()
	if err != nil {
		return sizing.Sizes{}, err
	}
	sizes, err := sizing.Fit(ctx, job, budget)
	if small, ok := errors.AsType[*sizing.TooSmall](err); ok {
		return sizes, budgetError{small, r}
	}
	return sizes, err
}
