package compute

import (
	"fmt"
	"math"
	"slices"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
)

// benchmark times some launches in turn. Beside the mean it reports the sum of each one's fastest time, which
// a busy machine disturbs least, and from that the rate of the given number of operations.
func benchmark(b *testing.B, name string, flops int, launches ...driver.Kernel) {
	b.Run(name, func(b *testing.B) {
		b.ReportAllocs()
		times := slices.Repeat([]time.Duration{math.MaxInt64}, len(launches))
		for b.Loop() {
			for i, k := range launches {
				start := time.Now()
				k.Run()
				times[i] = min(times[i], time.Since(start))
			}
		}
		var fastest time.Duration
		for _, t := range times {
			fastest += t
		}
		b.ReportMetric(float64(fastest)/1e3, "fastest-µs")
		if flops > 0 {
			b.ReportMetric(float64(flops)/float64(fastest), "GFLOP/s")
		}
	})
}

func benchmarkConvolution(b *testing.B, name string, c convolution) {
	s := c.forward.Shape
	flops := 2 * c.forward.Y.Len() * s.InChannels * s.KernelH * s.KernelW
	benchmark(b, name+"/forward", flops, c.forward)
	benchmark(b, name+"/input", flops, c.input)
	benchmark(b, name+"/weight", flops, c.weight)
}

// A linear is the three launches of a fully connected layer.
type linear struct{ forward, input, weight MatMul }

func (s source) linear(batch, in, out int) linear {
	l := linear{
		s.matMul(single, batch, out, in, false, true),
		s.matMul(single, batch, in, out, false, false),
		s.matMul(single, out, in, batch, true, false),
	}
	l.input.B, l.input.Bias, l.weight.B, l.weight.Bias = l.forward.B, device.Buffer{}, l.forward.A, device.Buffer{}
	return l
}

func benchmarkLinear(b *testing.B, name string, l linear) {
	flops := 2 * l.forward.M * l.forward.N * l.forward.K
	benchmark(b, name+"/forward", flops, l.forward)
	benchmark(b, name+"/input", flops, l.input)
	benchmark(b, name+"/weight", flops, l.weight)
}

// BenchmarkSmallCNN has the launches of one rank's FGSM step. A rank has one processor: run it with -cpu 1.
func BenchmarkSmallCNN(b *testing.B) {
	const batch = 50
	s := newSource()
	conv1 := s.convolution(single, ConvShape{batch, 1, 28, 28, 16, 4, 4, 2, 1, false})
	conv2 := s.convolution(single, ConvShape{batch, 16, 14, 14, 32, 4, 4, 2, 1, false})
	norm1 := s.normalization(single, GroupNormShape{batch, 16, 196, 4})
	norm2 := s.normalization(single, GroupNormShape{batch, 32, 49, 8})
	fc1, fc2 := s.linear(batch, 1568, 100), s.linear(batch, 100, 10)

	benchmarkConvolution(b, "conv1", conv1)
	benchmarkConvolution(b, "conv2", conv2)
	benchmark(b, "norm1/forward", 0, norm1.forward)
	benchmark(b, "norm1/backward", 0, norm1.backward)
	benchmark(b, "norm2/forward", 0, norm2.forward)
	benchmark(b, "norm2/backward", 0, norm2.backward)
	benchmarkLinear(b, "fc1", fc1)

	pass := []driver.Kernel{
		conv1.forward, norm1.forward, conv2.forward, norm2.forward, fc1.forward, fc2.forward,
		fc2.input, fc1.input, norm2.backward, conv2.input, norm1.backward,
	}
	step := append(append(pass, conv1.input), pass...)
	benchmark(b, "step", 0, append(step, fc2.weight, fc1.weight, conv2.weight, conv1.weight)...)
}

func BenchmarkMatMul(b *testing.B) {
	for _, shape := range [][3]int{{1024, 1024, 1024}, {256, 768, 3072}, {1024, 3072, 768}} {
		benchmarkLinear(b, fmt.Sprint(shape), newSource().linear(shape[0], shape[1], shape[2]))
	}
}

// BenchmarkFrozenWeights has a layer of an 8B model on 256 tokens, forward and backward, in each type that it may be kept in.
func BenchmarkFrozenWeights(b *testing.B) {
	const m, n, k = 256, 14336, 4096
	s := newSource()
	x, y, values := s.normal(device.Float32, m*k), s.normal(device.Float32, m*n), floats(s.normal(device.Float32, n*k))
	for _, dtype := range []device.DType{device.Float32, device.BFloat16, device.NF4} {
		weight := device.Bytes(make([]byte, dtype.Bytes(n*k))).As(dtype)
		require.NoError(b, weight.WriteFloats(values))
		benchmark(b, fmt.Sprint(dtype, "/forward"), 2*m*n*k, MatMul{C: unwritten(device.Float32, m*n), A: x, B: weight, M: m, N: n, K: k, TransB: true})
		benchmark(b, fmt.Sprint(dtype, "/backward"), 2*m*n*k, MatMul{C: unwritten(device.Float32, m*k), A: y, B: weight, M: m, N: k, K: n})
	}
}

// BenchmarkConvolution has layers of ResNet-50, with their channels first.
func BenchmarkConvolution(b *testing.B) {
	for _, shape := range []ConvShape{
		{4, 3, 224, 224, 64, 7, 7, 2, 3, false},
		{4, 64, 56, 56, 64, 3, 3, 1, 1, false},
		{4, 64, 56, 56, 256, 1, 1, 1, 0, false},
		{4, 256, 28, 28, 256, 3, 3, 2, 1, false},
		{4, 1024, 14, 14, 256, 1, 1, 1, 0, false},
		{4, 512, 7, 7, 512, 3, 3, 1, 1, false},
	} {
		benchmarkConvolution(b, fmt.Sprint(shape), newSource().convolution(single, shape))
	}
}

func BenchmarkGroupNorm(b *testing.B) {
	for _, spatial := range []int{1, 49} {
		for _, dtype := range floatTypes[:2] {
			n := newSource().normalization(func() device.DType { return dtype }, GroupNormShape{1024, 512, spatial, 8})
			benchmark(b, fmt.Sprintf("%d/%v/forward", spatial, dtype), 0, n.forward)
			benchmark(b, fmt.Sprintf("%d/%v/backward", spatial, dtype), 0, n.backward)
		}
	}
}

// BenchmarkUpdate measures and updates as many parameters as GPT-2 small has, a chunk at a time.
func BenchmarkUpdate(b *testing.B) {
	const chunks, size = 31, 4_000_000
	filled := func(t device.DType, value float32) device.Buffer {
		buffer, err := device.CPU().Alloc(t, size)
		require.NoError(b, err)
		b.Cleanup(func() { device.CPU().Free(buffer) })
		Fill{buffer, value}.Run()
		return buffer
	}
	var measures, sums, updates, eightBit, casts []driver.Kernel
	for range chunks {
		k := adamW()
		k.Master, k.Grad = filled(device.Float32, 1), filled(device.Float32, 0.01)
		k.Mean, k.Variance = filled(device.Float32, 0), filled(device.Float32, 0)
		measures = append(measures, Accumulate{Dst: k.Grad, Keep: true, Tally: new(norm.Tally)})
		updates = append(updates, k)
		eightBit = append(eightBit, Adam8{
			Master: k.Master, Grad: k.Grad, Mean: filled(device.Mean8, 0), Variance: filled(device.Variance8, 0),
			Adam8: cpu.Adam8{Limit: k.Limit, Beta1: 0.9, Beta2: 0.999, MeanGain: 0.1, RootGain: 0.03, Shrink: 1, Eps: 1e-8, StepSize: 1e-3},
		})
		k.Weights = filled(device.BFloat16, 1)
		sums = append(sums, Accumulate{Dst: k.Grad, Srcs: []device.Buffer{k.Weights}, Tally: new(norm.Tally)})
		casts = append(casts, k)
	}
	benchmark(b, "measure", 0, measures...)
	benchmark(b, "adam", 0, updates...)
	benchmark(b, "adam8", 0, eightBit...)
	benchmark(b, "measure+adam", 0, append(measures, updates...)...)
	benchmark(b, "bfloat16/accumulate", 0, sums...)
	benchmark(b, "bfloat16/adam", 0, casts...)
}
