package train

import (
	"context"
	"regexp"
	"strconv"
	"testing"

	"github.com/stretchr/testify/require"
	"pgregory.net/rapid"

	"github.com/zeroshard/zeroshard/internal/rundir"
	"github.com/zeroshard/zeroshard/zero"
)

type silence struct{}

func (silence) Start(Plan)       {}
func (silence) Step(rundir.Step) {}
func (silence) Epoch(Epoch)      {}
func (silence) Saved()           {}
func (silence) Note(string)      {}

// leaseEverywhere has all ranks hold a layer's weight and bias at once.
func leaseEverywhere(ctx context.Context, s Settings, specs []zero.Spec) error {
	run, err := NewRun(s, 1, silence{})
	if err != nil {
		return err
	}
	defer run.Close()
	return run.Train(ctx, specs, nil, func(ctx context.Context, rank *Rank) error {
		for _, param := range rank.Engine.Params() {
			lease, err := param.Acquire(ctx)
			if err != nil {
				return err
			}
			defer lease.Release()
		}
		return rank.Group.Sum(ctx, nil)
	})
}

func TestEveryBudgetFromTheLeastUpWorks(t *testing.T) {
	ctx, dir := t.Context(), t.TempDir()
	rapid.Check(t, func(t *rapid.T) {
		specs := []zero.Spec{{Name: "weight", Shape: []int{rapid.IntRange(1, 100).Draw(t, "rows"), 1000}}, {Name: "bias", Shape: []int{100}}}
		s := Settings{
			Out: dir, OffloadDir: dir, Overwrite: true, Epochs: 1, Batch: 1, Accumulate: 1, LR: 1, Memory: 1,
			Ranks:     rapid.IntRange(1, 4).Draw(t, "ranks"),
			Stage:     rapid.IntRange(1, 3).Draw(t, "stage"),
			Precision: rapid.SampledFrom([]string{"float32", "bfloat16"}).Draw(t, "precision"),
		}
		refusal := leaseEverywhere(ctx, s, specs)
		require.ErrorContains(t, refusal, "the least that would do")
		least, err := strconv.ParseInt(regexp.MustCompile(`(\d+)KiB$`).FindStringSubmatch(refusal.Error())[1], 10, 64)
		require.NoError(t, err)

		s.Memory = least<<10 + rapid.Int64Range(0, 4000).Draw(t, "spare KiB")<<10
		require.NoError(t, leaseEverywhere(ctx, s, specs))
	})
}
