package ops_test

import (
	"context"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops"
)

// A faceTask is a joined batch and the centres of some classes. Class 10i has row i, so that no label is its own place.
type faceTask struct {
	width             int
	x, centres, grads []float32 // the last are the losses'
	labels            []int32
	margin            ops.Margin
}

func newFaceTask(margin ops.Margin) faceTask {
	f := faceTask{
		width: 3, x: noise(1, 5, 3).Values, centres: noise(2, 7, 3).Values, grads: noise(3, 5).Values,
		labels: []int32{60, 0, 30, 60, 20}, margin: margin,
	}
	copy(f.x[3:], []float32{0.1 - f.centres[0], -f.centres[1], -f.centres[2]}) // more than π - 0.5 from its centre
	return f
}

// losses follows the definition, in float64. Values are the embeddings and then the centres.
func (f faceTask) losses(values []float64) (losses []float64) {
	dot := func(a, b int) (sum float64) {
		for i := range f.width {
			sum += values[a*f.width+i] * values[b*f.width+i]
		}
		return sum
	}
	scale, angle, n := float64(f.margin.Scale), float64(f.margin.Angle), len(f.labels)
	for i, label := range f.labels {
		var sum, own float64
		for row := range len(f.centres) / f.width {
			cos := dot(i, n+row) / math.Sqrt(dot(i, i)*dot(n+row, n+row))
			if int(label) == 10*row {
				own = cos - angle*math.Sin(angle)
				if theta := math.Acos(min(cos, 1)); theta+angle < math.Pi {
					own = math.Cos(theta + angle)
				}
				own -= float64(f.margin.Cosine)
				cos = own
			}
			sum += math.Exp(scale * cos)
		}
		losses = append(losses, math.Log(sum)-scale*own)
	}
	return losses
}

// reference returns the losses, and their weighted sum's gradient by central differences.
func (f faceTask) reference() (losses, grad []float64) {
	const step = 1e-6
	var values []float64
	for _, v := range slices.Concat(f.x, f.centres) {
		values = append(values, float64(v))
	}
	grad = make([]float64, len(values))
	for i, v := range values {
		for _, side := range []float64{1, -1} {
			values[i] = v + side*step
			for sample, loss := range f.losses(values) {
				grad[i] += side * float64(f.grads[sample]) * loss / (2 * step)
			}
		}
		values[i] = v
	}
	return f.losses(values), grad
}

// A faceSplit shares a task out: for each rank, a number of samples and the numbers of rows in its tiles.
type faceSplit struct {
	samples []int
	tiles   [][]int
}

var faceSplits = []faceSplit{
	{[]int{5}, [][]int{{7}}},
	{[]int{5}, [][]int{{2, 4, 1}}},
	{[]int{3, 2}, [][]int{{3, 1}, {3}}},
	{[]int{0, 5}, [][]int{{7}, {0}}},
	{[]int{4, 0, 1}, [][]int{{0}, {1, 1, 2}, {3}}},
}

// A faceRank is one rank's part in a task. A test may change it before asking for the loss.
type faceRank struct {
	group   comm.Group
	tape    *ops.Tape
	keeper  *keeper
	x, grad *ops.Tensor
	labels  []int32
	classes []int
	weights []ops.Weight
	margin  ops.Margin
}

func (r *faceRank) loss() *ops.Tensor {
	return r.x.MarginCrossEntropy(r.group, r.labels, func([]int32) (classes []int, tiles []*ops.Tensor) {
		for _, w := range r.weights {
			tiles = append(tiles, r.tape.Weight(w))
		}
		return r.classes, tiles
	}, r.margin)
}

// centreGrads returns what has reached the rank's tiles.
func (r *faceRank) centreGrads() (grads []float32) {
	for _, w := range r.weights {
		grads = append(grads, r.keeper.grads[w.Name]...)
	}
	return grads
}

func (f faceTask) run(t *testing.T, split faceSplit, on device.Device, dtype device.DType, body func(r *faceRank)) {
	t.Helper()
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	defer cancel()
	require.NoError(t, comm.Run(ctx, len(split.samples), func(ctx context.Context, group comm.Group) error {
		lo, row, n := 0, 0, split.samples[group.Rank()]
		for rank := range group.Rank() {
			lo += split.samples[rank]
			for _, rows := range split.tiles[rank] {
				row += rows
			}
		}
		tape := ops.NewTape(ctx, ops.Options{Device: on})
		defer tape.Close()
		r := &faceRank{group: group, tape: tape, keeper: newKeeper(t, on), labels: slices.Clone(f.labels[lo:][:n]), margin: f.margin}
		r.x = array{[]int{n, f.width}, f.x[lo*f.width:][:n*f.width]}.on(tape).Cast(dtype).Watch()
		r.grad = vector(f.grads[lo:][:n]...).on(tape)
		for i, rows := range split.tiles[group.Rank()] {
			r.weights = append(r.weights, r.keeper.weight(strconv.Itoa(i), dtype, array{[]int{rows, f.width}, f.centres[row*f.width:][:rows*f.width]}))
			for range rows {
				r.classes, row = append(r.classes, 10*row), row+1
			}
		}
		body(r)
		return group.Sum(ctx, nil) // so ranks are still in step
	}))
}

// answer returns the losses, and the gradients of the embeddings and then of the centres.
func (f faceTask) answer(t *testing.T, split faceSplit, on device.Device, dtype device.DType, loss func(*faceRank) *ops.Tensor) (losses, grad []float32) {
	t.Helper()
	ranks := len(split.samples)
	each, grads := make([][]float32, ranks), make([][]float32, 2*ranks)
	f.run(t, split, on, dtype, func(r *faceRank) {
		y := loss(r)
		require.Equal(t, device.Float32, y.DType())
		dx := backward(t, y, ops.BackwardOptions{Inputs: tensors{r.x}, Sinks: r.keeper.sinks, Grad: r.grad})[0]
		require.Equal(t, dtype, dx.DType())
		rank := r.group.Rank()
		each[rank], grads[rank], grads[ranks+rank] = floats(t, y), floats(t, dx), r.centreGrads()
	})
	return slices.Concat(each...), slices.Concat(grads...)
}
