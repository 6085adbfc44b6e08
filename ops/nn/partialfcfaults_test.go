package nn_test

import (
	"context"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

func TestPartialFCReportsAMistakeOnAllRanks(t *testing.T) {
	j := newFaceJob(5, 1)
	j.ranks = 2
	j.run(t, func(r faceRank) {
		for _, c := range []struct {
			want  string
			spoil func(head *nn.PartialFC, labels []int32)
		}{
			{`head "head": sample 0 has label 5, but the classes are 0 to 4`, func(_ *nn.PartialFC, labels []int32) { labels[1] = 5 }},
			{"its Rate is 10, but must be from 0 to 1", func(head *nn.PartialFC, _ []int32) { head.Rate = 10 }},
			{"shape [5 4] in the engine and [6 4] in the head", func(head *nn.PartialFC, _ []int32) { head.Classes = 6 }},
			{"give the head's Specs to zero.New", func(head *nn.PartialFC, _ []int32) { head.Name = "other" }},
		} {
			spoilt, batch := r, facesOf(1, 0, 4)
			if r.group.Rank() == 1 {
				c.spoil(&spoilt.head, batch.Labels)
			}
			losses, _ := spoilt.losses(batch, 0)
			_, err := r.model.Backward(losses.Mean(), nn.BackwardOptions{})
			assert.ErrorContains(t, err, c.want)
			r.engine.ZeroGrad()
			r.pass(facesOf(1, 0, 4), 0)
			r.step()
		}
	})
}

func TestPartialFCDoesNotWaitForARankThatFailsBeforeBackward(t *testing.T) {
	j := newFaceJob(5, 1)
	j.ranks = 2
	errs := make([]error, j.ranks)
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	err := comm.Run(ctx, j.ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, j.specs, j.config)
		require.NoError(t, err)
		defer engine.Abort()
		model, err := nn.Bind(engine, faceNet)
		require.NoError(t, err)
		losses, _ := faceRank{T: t, ctx: ctx, head: j.head, group: group, model: model}.losses(facesOf(1, 0, 4), 0)
		if group.Rank() == 1 {
			losses = losses.Reshape(7)
		}
		_, errs[group.Rank()] = model.Backward(losses.Sum(), nn.BackwardOptions{})
		return errs[group.Rank()]
	})
	require.Error(t, err)
	for _, err := range errs {
		assert.ErrorContains(t, err, "rank 1: reshape")
	}
}
