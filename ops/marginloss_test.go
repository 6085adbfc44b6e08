package ops_test

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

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
