package ops_test

import (
	"context"
	"errors"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
)

// A rank that missed a meeting would join its next batch to the others' present one.
func TestSyncBatchNormFailsOnAllRanksAndStaysInStep(t *testing.T) {
	require.NoError(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
		normalise := func(spoil func(x *ops.Tensor) *ops.Tensor) ([]float32, error) {
			tape := ops.NewTape(ctx, ops.Options{})
			defer tape.Close()
			x := tape.Full(device.Float32, float32(group.Rank()), 1, 1)
			if group.Rank() == 1 {
				x = spoil(x)
			}
			options := ops.BatchNormOptions{Group: group}
			return batchNorm(batchNorm(x, nil, nil, options), nil, nil, options).Floats()
		}
		for _, c := range []struct {
			want  string
			spoil func(x *ops.Tensor) *ops.Tensor
		}{
			{"an earlier fault", func(x *ops.Tensor) *ops.Tensor { return x.Tape().Fail(errors.New("an earlier fault")) }},
			{"input [1] is not", func(x *ops.Tensor) *ops.Tensor { return x.Reshape(1) }},
			{"channels, but rank", func(x *ops.Tensor) *ops.Tensor { return x.Tape().Full(device.Float32, 0, 1, 2) }},
		} {
			_, err := normalise(c.spoil)
			assert.ErrorContains(t, err, c.want)
			y, err := normalise(func(x *ops.Tensor) *ops.Tensor { return x })
			assert.NoError(t, err)
			assert.InDeltaSlice(t, []float32{float32(2*group.Rank() - 1)}, y, 1e-4)
		}
		return nil
	}))
}

func TestSyncBatchNormIsNotMistakenForAnotherSum(t *testing.T) {
	require.NoError(t, comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) (err error) {
		tape := ops.NewTape(ctx, ops.Options{})
		defer tape.Close()
		x := noise(group.Rank(), 3, 1).on(tape).Watch()
		if y := batchNorm(x, nil, nil, ops.BatchNormOptions{Group: group}); group.Rank() == 0 {
			_, err = y.Sum().Backward(inputs(x))
		} else {
			err = group.Sum(ctx, make([]float64, 2))
		}
		assert.ErrorContains(t, err, "rank 0 is in batch norm (the input's gradient) and rank 1 in Sum of 2 values")
		return nil
	}))
}
