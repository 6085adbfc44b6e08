package compute

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// streamLengths end within a vector, a block, a tile and a piece.
var streamLengths = []int{0, 1, 13, norm.Block + 3, streamTile, 2*streamTile + 77, streamPiece + streamTile + 5}

var negativeZero = float32(math.Copysign(0, -1))

func requireSameBits(t *testing.T, want, got device.Buffer) {
	t.Helper()
	require.True(t, slices.Equal(bitsOf(want), bitsOf(got)), "%d values of %v differ", got.Len(), got.DType())
}

func TestConvertBetweenAllFloatTypes(t *testing.T) {
	s := newSource()
	for _, n := range streamLengths {
		for _, from := range floatTypes {
			src := s.normal(from, n)
			for _, to := range floatTypes {
				dst := unwritten(to, n)
				Convert{dst, src}.Run()
				requireSameBits(t, bufferOf(to, float32s(src)...), dst)
			}
		}
	}
}

func TestConvertCopiesIntegersAndNeverCastsThem(t *testing.T) {
	dst := make([]int32, 3)
	Convert{device.Ints(dst), device.Ints([]int32{1, -2, 3})}.Run()
	require.Equal(t, []int32{1, -2, 3}, dst)
	require.Panics(t, Convert{unwritten(device.Float32, 3), device.Ints(dst)}.Run)
}

func TestFill(t *testing.T) {
	for _, n := range streamLengths {
		for _, dtype := range floatTypes {
			for _, value := range []float32{0, negativeZero, 0.1} {
				dst := unwritten(dtype, n)
				Fill{dst, value}.Run()
				requireSameBits(t, bufferOf(dtype, slices.Repeat([]float32{value}, n)...), dst)
			}
		}
	}
	ints := []int32{1, 2, 3}
	Fill{Dst: device.Ints(ints)}.Run()
	require.Equal(t, []int32{0, 0, 0}, ints)
}

func TestEveryMapCanOverwriteItsFirstOperand(t *testing.T) {
	s := newSource()
	for f := MapAdd; f <= MapSwiGLUGrad; f++ {
		for _, n := range streamLengths {
			for _, dtype := range floatTypes {
				k := Map{Func: f, Dst: unwritten(dtype, n), A: s.normal(dtype, n), B: s.normal(dtype, n), C: s.normal(dtype, n), Alpha: -0.5, Beta: 0.75}
				k.Run()
				want := k.Dst
				k.Dst = k.A
				k.Run()
				requireSameBits(t, want, k.Dst)
			}
		}
	}
}

func TestAccumulateAddsLeftToRightAndReplacesTheTally(t *testing.T) {
	s := newSource()
	for _, n := range streamLengths {
		for variant := range 8 {
			k := Accumulate{Dst: s.normal(device.Float32, n), Keep: variant&1 != 0, Tally: &norm.Tally{Max: 99, NonFinite: true}}
			want := make([]float32, n)
			if k.Keep {
				widen(want, k.Dst)
			}
			for range variant / 2 {
				k.Srcs = append(k.Srcs, s.normal(s.dtype(), n))
				for i, v := range float32s(k.Srcs[len(k.Srcs)-1]) {
					want[i] += v
				}
			}
			unmeasured := Accumulate{Dst: device.Floats(float32s(k.Dst)), Keep: k.Keep, Srcs: k.Srcs}
			unmeasured.Run()
			k.Run()
			requireSameBits(t, k.Dst, unmeasured.Dst)
			require.True(t, slices.Equal(want, floats(k.Dst)), "%d values, variant %d", n, variant)

			var squares float64
			var largest float32
			for _, v := range want {
				squares, largest = squares+float64(v)*float64(v), max(largest, v, -v)
			}
			require.InDelta(t, math.Sqrt(squares), k.Tally.L2(), 1e-12*math.Sqrt(squares))
			require.Equal(t, math.Float32bits(largest), math.Float32bits(k.Tally.Max))
		}
	}
}

func TestAccumulateCopiesTheFirstSource(t *testing.T) {
	dst, src := unwritten(device.Float32, 1), bufferOf(device.Float32, negativeZero)
	Accumulate{Dst: dst, Srcs: []device.Buffer{src}}.Run()
	requireSameBits(t, src, dst)
}

func tallyOf(b device.Buffer) (tally norm.Tally) {
	Accumulate{Dst: b, Keep: true, Tally: &tally}.Run()
	return tally
}

func TestTallyDoesNotDependOnTheSplit(t *testing.T) {
	values := newSource().normal(device.Float32, 2*streamPiece+1001)
	head, tail := tallyOf(values.Slice(0, 7*norm.Block)), tallyOf(values.Slice(7*norm.Block, values.Len()))
	head.Merge(&tail)
	require.Equal(t, tallyOf(values), head)
}

func TestTallyFindsWhatIsNotFinite(t *testing.T) {
	for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
		values := make([]float32, streamPiece+3)
		values[0] = math.MaxFloat32
		require.False(t, tallyOf(device.Floats(values)).NonFinite)
		values[len(values)-1] = float32(bad)
		require.True(t, tallyOf(device.Floats(values)).NonFinite)
	}
}

func adamW() Adam {
	return Adam{
		Scale: 0.5, Limit: 0.7, L2: 0.01, Shrink: 0.999, Beta1Complement: 0.1, Beta2: 0.99, Beta2Complement: 0.02,
		InvSqrtCorrection2: 3, Eps: 1e-3, StepSize: 0.05,
	}
}

func TestAdamUpdatesEveryTileAndCastsTheWeights(t *testing.T) {
	s := newSource()
	for _, n := range streamLengths {
		for _, peak := range []device.Buffer{{}, s.normal(device.Float32, n)} {
			k := adamW()
			k.Master, k.Grad, k.Mean, k.Peak = s.normal(device.Float32, n), s.normal(device.Float32, n), s.normal(device.Float32, n), peak
			k.Variance, k.Weights = device.Floats(slices.Repeat([]float32{0.3}, n)), unwritten(device.BFloat16, n)
			w, g, m, v, p := float32s(k.Master), float32s(k.Grad), float32s(k.Mean), float32s(k.Variance), float32s(peak)
			cpu.Adam{
				Scale: 0.5, Limit: 0.7, L2: 0.01, Shrink: 0.999, Beta1Complement: 0.1, Beta2: 0.99, Beta2Complement: 0.02,
				InvSqrtCorrection2: 3, Eps: 1e-3, StepSize: 0.05,
			}.Update(w, g, m, v, p)
			k.Run()
			requireSameBits(t, device.Floats(w), k.Master)
			requireSameBits(t, device.Floats(m), k.Mean)
			requireSameBits(t, device.Floats(v), k.Variance)
			requireSameBits(t, device.Floats(p), peak)
			requireSameBits(t, bufferOf(device.BFloat16, w...), k.Weights)
		}
	}
}

func TestSGDUpdatesEveryTileAndCastsTheWeights(t *testing.T) {
	s := newSource()
	for _, n := range streamLengths {
		for _, velocity := range []device.Buffer{{}, s.normal(device.Float32, n)} {
			k := SGD{
				Master: s.normal(device.Float32, n), Grad: s.normal(device.Float32, n), Velocity: velocity,
				Weights: unwritten(device.Float16, n),
				Scale:   0.5, Limit: 0.7, L2: 0.01, Momentum: 0.9, DampeningComplement: 0.8, LR: 0.1, Nesterov: true,
			}
			w, b := float32s(k.Master), float32s(velocity)
			cpu.SGD{
				Scale: 0.5, Limit: 0.7, L2: 0.01, Momentum: 0.9, DampeningComplement: 0.8, LR: 0.1, Nesterov: true,
			}.Update(w, float32s(k.Grad), b)
			k.Run()
			requireSameBits(t, device.Floats(w), k.Master)
			requireSameBits(t, device.Floats(b), velocity)
			requireSameBits(t, bufferOf(device.Float16, w...), k.Weights)
		}
	}
}

func TestFollowKeepsTheMastersOfUnchangedWeights(t *testing.T) {
	const fine, edited = 1 + 0x1p-12, -3 // Both 16-bit types round fine to 1.
	for _, n := range streamLengths {
		for _, dtype := range []device.DType{device.BFloat16, device.Float16} {
			master, want := slices.Repeat([]float32{fine}, n), slices.Repeat([]float32{fine}, n)
			for i := n - 1; i >= 0; i -= 2*streamTile + 1 { // which leaves some tiles as they were
				want[i] = edited
			}
			weights := device.Halves(dtype, make([]uint16, n))
			require.NoError(t, weights.WriteFloats(want))
			Follow{Master: device.Floats(master), Weights: weights}.Run()
			requireSameBits(t, device.Floats(want), device.Floats(master))
		}
	}
}
