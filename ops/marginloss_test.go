package ops_test

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/devicetest"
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

func assertNear(t *testing.T, want []float64, got []float32, tolerance float64) {
	t.Helper()
	require.Len(t, got, len(want))
	for i, v := range want {
		assert.InDelta(t, v, got[i], tolerance*max(1, math.Abs(v)), "element %d", i)
	}
}

func TestMarginCrossEntropyFollowsItsDefinitionHoweverItIsSplit(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, margin := range []ops.Margin{{Scale: 64, Angle: 0.5}, {Scale: 64, Cosine: 0.4}, {Scale: 4, Angle: 0.3, Cosine: 0.2}, {Scale: 256}} {
			f := newFaceTask(margin)
			wantLosses, wantGrad := f.reference()
			for _, split := range append(faceSplits, faceSplit{[]int{2, 3}, [][]int{nil, {7}}}) {
				losses, grad := f.answer(t, split, on, device.Float32, (*faceRank).loss)
				tolerance := 1e-6 * float64(margin.Scale) // a few roundings of a cosine
				assertNear(t, wantLosses, losses, tolerance)
				assertNear(t, wantGrad, grad, tolerance)
			}
		}
	})
}

func TestMarginCrossEntropyWidensHalfPrecision(t *testing.T) {
	f := newFaceTask(ops.Margin{Angle: 0.5})
	for _, values := range [][]float32{f.x, f.centres} {
		for i, v := range values {
			values[i] = float32(math.Round(float64(v)*64)) / 64 // exact in every type
		}
	}
	on, split := devicetest.Opaque(t), faceSplits[2]
	wantLosses, wantGrad := f.answer(t, split, on, device.Float32, (*faceRank).loss)
	for _, dtype := range floatTypes[1:] {
		losses, grad := f.answer(t, split, on, dtype, (*faceRank).loss)
		rounded := floats(t, vector(wantGrad[:len(f.x)]...).on(newTape(t, ops.Options{})).Cast(dtype))
		assert.Equal(t, wantLosses, losses)
		assert.Equal(t, append(rounded, wantGrad[len(f.x):]...), grad)
	}
}

func TestMarginCrossEntropyIsFiniteAtTheExtremes(t *testing.T) {
	f := newFaceTask(ops.Margin{Scale: 64, Angle: 0.5})
	f.centres = slices.Concat([]float32{1, 0, 0, 0, 0, 0, 3, 4, 12}, f.centres[9:])
	f.x = []float32{2, 0, 0, -2, 0, 0, 0, 0, 0, 1, 2, 3, 0.75, 1, 3} // parallel, opposite, zero, of a zero centre, parallel after rounding
	f.labels = []int32{0, 0, 30, 10, 20}
	for _, dtype := range floatTypes {
		losses, grad := f.answer(t, faceSplits[2], devicetest.CPU(t), dtype, (*faceRank).loss)
		for i, v := range slices.Concat(losses, grad) {
			assert.Less(t, math.Abs(float64(v)), 500.0, "element %d in %v", i, dtype)
		}
		assert.InDelta(t, math.Log(6)+64*math.Sin(0.5), losses[2], 1e-4, "a zero embedding is at right angles to every centre")
		assert.NotZero(t, grad[len(f.x)+f.width], "a zero centre can learn")
	}
}

func TestMarginCrossEntropyIgnoresLengthsAndShowsNaN(t *testing.T) {
	f, on := newFaceTask(ops.Margin{Angle: 0.5}), devicetest.CPU(t)
	want, _ := f.answer(t, faceSplits[2], on, device.Float32, (*faceRank).loss)
	for i := range f.x {
		f.x[i] *= 1 << 100 // whose square is beyond float32
	}
	losses, _ := f.answer(t, faceSplits[2], on, device.Float32, (*faceRank).loss)
	assert.Equal(t, want, losses)
	for _, bad := range []float32{nan, inf} {
		f.x[0] = bad
		losses, grad := f.answer(t, faceSplits[2], on, device.Float32, (*faceRank).loss)
		assert.True(t, math.IsNaN(float64(losses[0])) && math.IsNaN(float64(grad[0])), "%v gave %v and %v", bad, losses[0], grad[0])
		assert.Equal(t, want[1:], losses[1:])
	}
}

func TestMarginCrossEntropyKeepsRanksInStepInEveryKindOfBackward(t *testing.T) {
	f, on := newFaceTask(ops.Margin{Angle: 0.5}), devicetest.Opaque(t)
	for _, split := range faceSplits {
		f.run(t, split, on, device.Float32, func(r *faceRank) {
			all := ops.BackwardOptions{Inputs: tensors{r.x}, Sinks: r.keeper.sinks, Grad: r.grad}
			wantX := floats(t, backward(t, r.loss(), all)[0])
			wantCentres := r.centreGrads()
			assert.Len(t, r.keeper.leases, len(r.weights), "each tile is leased once")
			assert.Equal(t, 1, r.keeper.mostHeld)
			check := func(kind string, loss *ops.Tensor, options ops.BackwardOptions, wantCentres []float32) {
				clear(r.keeper.grads)
				for _, dx := range backward(t, loss, options) {
					assert.Equal(t, wantX, floats(t, dx), kind)
				}
				assert.Equal(t, wantCentres, r.centreGrads(), kind)
			}

			loss := r.loss()
			check("inputs only", loss, ops.BackwardOptions{Inputs: all.Inputs, Grad: r.grad, Retain: true}, nil)
			check("centres only", loss, ops.BackwardOptions{Sinks: all.Sinks, Grad: r.grad, Retain: true}, wantCentres)
			check("after Retain", loss, all, wantCentres)
			check("recomputed", r.tape.Recompute(r.loss), all, wantCentres)
			watched := r.x
			r.x = watched.Detach()
			check("constant embeddings", r.loss(), ops.BackwardOptions{Sinks: all.Sinks, Grad: r.grad}, wantCentres)
			r.x = watched
			for i := range r.weights {
				r.weights[i].Frozen = true
			}
			check("frozen centres", r.loss(), all, nil)
		})
	}
}

func TestMarginCrossEntropyOfNoSamples(t *testing.T) {
	f := newFaceTask(ops.Margin{Angle: 0.5})
	losses, grad := f.answer(t, faceSplit{[]int{0, 0}, [][]int{{4}, {3}}}, devicetest.Opaque(t), device.Float32, (*faceRank).loss)
	assert.Empty(t, losses)
	assert.Equal(t, make([]float32, len(f.centres)), grad)
}

func TestMarginCrossEntropyFailsOnAllRanksForAFaultOnOne(t *testing.T) {
	for want, spoil := range map[string]func(r *faceRank){
		"sample 1 of rank 1 has label 25, whose centre is on 0 ranks": func(r *faceRank) { r.labels[1] = 25 },
		"sample 0 of rank 1 has label -1, whose centre is on 0 ranks": func(r *faceRank) { r.labels[0] = -1 },
		"sample 2 of rank 0 has label 30, whose centre is on 2 ranks": func(r *faceRank) { r.classes[0] = 30 },
		"embeddings [2 3] and labels [1] are not":                     func(r *faceRank) { r.labels = r.labels[:1] },
		"embeddings [6] and labels [2] are not":                       func(r *faceRank) { r.x = r.x.Reshape(-1) },
		"but rank 1 has width 6":                                      func(r *faceRank) { r.x, r.labels = r.x.Reshape(1, 6), r.labels[:1] },
		"but rank 1 has width 3 and margin {Scale:64 Angle:0 ":        func(r *faceRank) { r.margin = ops.Margin{} },
		"Angle is 28.6, but must be from 0 to π/2, in radians":        func(r *faceRank) { r.margin.Angle = 28.6 },
		"Scale is NaN":                              func(r *faceRank) { r.margin.Scale = nan },
		"Cosine is -0.4":                            func(r *faceRank) { r.margin.Cosine = -0.4 },
		"tile 0 of the centres is [9 1]":            func(r *faceRank) { r.weights[0].Shape = []int{9, 1} },
		"there are 3 centres for 2 classes":         func(r *faceRank) { r.classes = r.classes[:2] },
		"class 50 follows class 60":                 func(r *faceRank) { slices.Reverse(r.classes) },
		"the embeddings of rank 0, but not of rank": func(r *faceRank) { r.x = r.x.Detach() },
		"an earlier fault":                          func(r *faceRank) { r.x = r.tape.Fail(errors.New("an earlier fault")) },
		"a disk fault":                              func(r *faceRank) { r.keeper.refuse = func() error { return errors.New("a disk fault") } },
	} {
		newFaceTask(ops.Margin{Angle: 0.5}).run(t, faceSplits[2], devicetest.CPU(t), device.Float32, func(r *faceRank) {
			if r.group.Rank() == 1 {
				spoil(r)
			}
			r.loss()
			assert.ErrorContains(t, r.tape.Err(), want)
		})
	}
	newFaceTask(ops.Margin{}).run(t, faceSplit{[]int{2, 3}, [][]int{nil, {7}}}, devicetest.CPU(t), device.Float32, func(r *faceRank) {
		r.x = r.x.Detach()
		r.loss()
		assert.ErrorContains(t, r.tape.Err(), "a rank with no classes must give a weight of no rows")
	})
}

func TestMarginCrossEntropySurvivesEachFailedAllocation(t *testing.T) {
	f, on := newFaceTask(ops.Margin{Angle: 0.5}), devicetest.CPU(t)
	for allowed, enough := 0, false; !enough; allowed++ {
		errs := make([]error, 2)
		f.run(t, faceSplits[2], on, device.Float32, func(r *faceRank) {
			left, values := allowed, floats(t, r.x)
			r.tape = ops.NewTape(t.Context(), ops.Options{Device: on, Allocator: ops.Allocator{Free: on.Free,
				Alloc: func(dtype device.DType, n int) (device.Buffer, error) {
					if left -= r.group.Rank(); left < 0 {
						return device.Buffer{}, fmt.Errorf("allocation %d is refused", allowed)
					}
					return on.Alloc(dtype, n)
				},
			}})
			defer r.tape.Close()
			r.x = array{r.x.Shape(), values}.on(r.tape).Watch()
			r.loss()
			errs[r.group.Rank()] = r.tape.Err()
		})
		if enough = errs[0] == nil; enough { // only the result itself is made after the last meeting
			require.Greater(t, allowed, 10)
		} else {
			require.ErrorContains(t, errs[0], "rank 1")
			require.ErrorContains(t, errs[0], "is refused")
		}
		require.ErrorContains(t, errs[1], "is refused")
	}
}
