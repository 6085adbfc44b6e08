package kernels_test

import (
	"fmt"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu/kernels"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

// wholeAndCut runs a test with the usual pieces, and with ones that small operands do not fit in.
func wholeAndCut(t *testing.T, bytes int, test func(t *testing.T)) {
	t.Run("whole", test)
	t.Run("cut", func(t *testing.T) {
		kernels.CutSmall(t, bytes)
		test(t)
	})
}

// eighths are numbers whose short sums of products are exact in float32, in any order, but not in 16 bits.
func (r *rig) eighths(t device.DType, n int) device.Buffer {
	return r.drawn(t, n, func() float32 { return float32(r.random.IntN(200)-100)/8 + 1.0/16 })
}

// someTypes returns a source of types that are all the same, or as often, mixed.
func (r *rig) someTypes() func() device.DType {
	same, mixed := floatTypes[r.random.IntN(3)], r.random.IntN(2) == 0
	return func() device.DType {
		if mixed {
			return floatTypes[r.random.IntN(3)]
		}
		return same
	}
}

func TestMatMulRoundsOnce(t *testing.T) {
	wholeAndCut(t, 2000, func(t *testing.T) {
		compare(t, exactly, func(r *rig) {
			for range 200 {
				size := func() int { return []int{0, 1, 2, 7, 16, 33, 64}[r.random.IntN(7)] }
				k, dtype := compute.MatMul{M: size(), N: size(), K: size(), TransA: r.random.IntN(2) == 0, TransB: r.random.IntN(2) == 0}, r.someTypes()
				r.skew = r.random.IntN(2)
				k.C, k.A, k.B = r.blank(dtype(), k.M*k.N), r.eighths(dtype(), k.M*k.K), r.eighths(dtype(), k.K*k.N)
				if r.random.IntN(2) == 0 {
					k.Bias = r.eighths(dtype(), k.N)
				}
				r.launch(k)
			}
		})
	})
}

func TestMatMulDecodesNF4(t *testing.T) {
	wholeAndCut(t, 9000, func(t *testing.T) {
		compare(t, 1e-5, func(r *rig) {
			for i, transposed := range []bool{false, true} {
				const m, n, k = 5, 70, 100
				b := r.quantised(device.NF4, 30*i, k*n, func() float32 { return float32(r.random.NormFloat64()) })
				r.launch(compute.MatMul{C: r.blank(device.Float32, m*n), A: r.normal(floatTypes[i], m*k), B: b, M: m, N: n, K: k, TransB: transposed})
			}
		})
	})
}

func TestAddressesChangeNoBitOfAProduct(t *testing.T) {
	const m, n, k = 300, 24, 40
	wholeAndCut(t, 40000, func(t *testing.T) {
		for _, dtype := range floatTypes {
			product := func(skew int) []float32 {
				r := &rig{t: t, on: gputest.Device(t, 0), random: rand.New(rand.NewPCG(1, 2)), skew: skew}
				r.launch(compute.MatMul{C: r.blank(dtype, m*n), A: r.normal(dtype, m*k), B: r.normal(dtype, k*n), M: m, N: n, K: k})
				return r.read()[0][skew:]
			}
			for _, skew := range []int{1, 8, 32} {
				require.Equal(t, product(0), product(skew), "%v, %d elements on", dtype, skew)
			}
		}
	})
}

func TestAProductLargerThanScratchMemory(t *testing.T) {
	if gputest.Require(t); !gputest.OnHardware() {
		t.Skip("it is too slow on the stand-in")
	}
	const m, n, k = 9000, 8200, 8
	compare(t, exactly, func(r *rig) {
		r.launch(compute.MatMul{
			C: r.blank(device.BFloat16, m*n), A: r.eighths(device.BFloat16, m*k), B: r.eighths(device.BFloat16, k*n),
			Bias: r.eighths(device.BFloat16, n), M: m, N: n, K: k,
		})
	})
}

func TestConvolutionsRoundOnce(t *testing.T) {
	wholeAndCut(t, 1500, func(t *testing.T) {
		draw := rand.New(rand.NewPCG(3, 4))
		for range 150 {
			s := compute.ConvShape{
				Batch: draw.IntN(4), InChannels: 1 + draw.IntN(5), OutChannels: 1 + draw.IntN(5), KernelH: 1 + draw.IntN(4), KernelW: 1 + draw.IntN(4),
				Stride: 1 + draw.IntN(3), Padding: draw.IntN(3), ChannelsLast: draw.IntN(2) == 0,
			}
			if draw.IntN(4) == 0 { // Its operands need no copies.
				s.KernelH, s.KernelW, s.Stride, s.Padding = 1, 1, 1, 0
			}
			s.Height, s.Width = max(s.KernelH-2*s.Padding, 1)+draw.IntN(6), max(s.KernelW-2*s.Padding, 1)+draw.IntN(6)
			h, w := s.Out()
			ins, outs, weights := s.Batch*s.InChannels*s.Height*s.Width, s.Batch*s.OutChannels*h*w, s.OutChannels*s.InChannels*s.KernelH*s.KernelW
			seed := draw.Uint64()
			t.Run(fmt.Sprint(s), func(t *testing.T) {
				compare(t, exactly, func(r *rig) {
					r.random = rand.New(rand.NewPCG(seed, 0))
					dtype := r.someTypes()
					x, filters, dy := r.eighths(dtype(), ins), r.eighths(dtype(), weights), r.eighths(dtype(), outs)
					r.launch(compute.Conv{Y: r.blank(dtype(), outs), X: x, W: filters, Shape: s})
					r.launch(compute.Conv{Y: r.blank(dtype(), outs), X: x, W: filters, Bias: r.eighths(dtype(), s.OutChannels), Shape: s})
					r.launch(compute.ConvInputGrad{DX: r.blank(dtype(), ins), DY: dy, W: filters, Shape: s})
					r.launch(compute.ConvWeightGrad{DW: r.blank(dtype(), weights), X: x, DY: dy, Shape: s})
					r.launch(compute.ConvWeightGrad{DBias: r.blank(dtype(), s.OutChannels), DY: dy, Shape: s})
				})
			})
		}
	})
}
