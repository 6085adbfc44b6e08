package nn_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A faceRank is one rank of a running job.
type faceRank struct {
	*testing.T
	ctx     context.Context
	head    nn.PartialFC
	group   comm.Group
	engine  *zero.Engine
	model   *nn.Model
	options ops.Options
}

// A faceBatch is the samples of all ranks.
type faceBatch struct {
	Inputs []float32
	Labels []int32
}

func facesOf(seed uint64, labels ...int32) faceBatch {
	b := faceBatch{make([]float32, len(labels)*faceFeatures), labels}
	random.New(seed, "faces").Uniform(b.Inputs, 0, -1, 1)
	return b
}

// mine returns this rank's run of n samples. Two ranks share 4, 3 and 1 as (2,2), (2,1) and (1,0).
func (r faceRank) mine(n int) (lo, hi int) {
	each := (n + r.group.Size() - 1) / r.group.Size()
	return min(r.group.Rank()*each, n), min((r.group.Rank()+1)*each, n)
}

// losses returns those of this rank's samples, on a new tape, with the watched inputs.
func (r faceRank) losses(b faceBatch, draw uint64) (losses, x *ops.Tensor) {
	lo, hi := r.mine(len(b.Labels))
	tape := ops.NewTape(r.ctx, r.options)
	r.Cleanup(tape.Close)
	x = tape.Tensor(device.Floats(b.Inputs[lo*faceFeatures:hi*faceFeatures]), hi-lo, faceFeatures).Watch()
	return r.head.Loss(r.model, r.model.Forward(x), b.Labels[lo:hi], draw), x
}

// pass adds the gradient of the batch's mean loss, and returns this rank's losses.
func (r faceRank) pass(b faceBatch, draw uint64) []float32 {
	losses, _ := r.losses(b, draw)
	defer losses.Tape().Close()
	backward(r.T, r.model, losses.Sum(), nn.BackwardOptions{Count: new(losses.Len())})
	return floats(r.T, losses)
}

func (r faceRank) step() zero.Result {
	result, err := r.engine.Step(r.ctx)
	require.NoError(r, err)
	require.False(r, result.Skipped)
	return result
}

func (r faceRank) master(name string) []float32 {
	values := make([]float32, r.engine.Param(name).Len())
	require.NoError(r, r.engine.Param(name).ReadMaster(r.ctx, values))
	return values
}

// sampled returns the classes whose centres have a gradient.
func (r faceRank) sampled() []int {
	grad := gradOf(r.T, r.engine, centresName)
	return differingRows(make([]float32, len(grad)), grad)
}

func differingRows(a, b []float32) (rows []int) {
	for row := range len(a) / faceWidth {
		if !slices.Equal(a[row*faceWidth:][:faceWidth], b[row*faceWidth:][:faceWidth]) {
			rows = append(rows, row)
		}
	}
	return rows
}

// assertAlike allows an error relative to the largest value, or to 1.
func assertAlike(t *testing.T, want, got []float32, tolerance float64, what ...any) {
	t.Helper()
	largest := 1.0
	for _, v := range want {
		largest = max(largest, math.Abs(float64(v)))
	}
	require.Len(t, got, len(want), what...)
	assert.InDeltaSlice(t, want, got, tolerance*largest, what...)
}
