package compute

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
)

// resNet50 lists the convolutions of ResNet-50 at 224x224, with how often each occurs.
var resNet50 = []struct{ count, side, in, out, kernel, stride int }{
	{1, 224, 3, 64, 7, 2},
	{1, 56, 64, 64, 1, 1}, {3, 56, 64, 64, 3, 1}, {4, 56, 64, 256, 1, 1}, {2, 56, 256, 64, 1, 1},
	{1, 56, 256, 128, 1, 1}, {1, 56, 128, 128, 3, 2}, {1, 56, 256, 512, 1, 2},
	{4, 28, 128, 512, 1, 1}, {3, 28, 512, 128, 1, 1}, {3, 28, 128, 128, 3, 1},
	{1, 28, 512, 256, 1, 1}, {1, 28, 256, 256, 3, 2}, {1, 28, 512, 1024, 1, 2},
	{6, 14, 256, 1024, 1, 1}, {5, 14, 1024, 256, 1, 1}, {5, 14, 256, 256, 3, 1},
	{1, 14, 1024, 512, 1, 1}, {1, 14, 512, 512, 3, 2}, {1, 14, 1024, 2048, 1, 2},
	{3, 7, 512, 2048, 1, 1}, {2, 7, 2048, 512, 1, 1}, {2, 7, 512, 512, 3, 1},
}

// allocated returns n values in memory of the kind that a model's tensors have.
func allocated(b *testing.B, n int) device.Buffer {
	buffer, err := device.CPU().Alloc(device.Float32, n)
	require.NoError(b, err)
	b.Cleanup(func() { device.CPU().Free(buffer) })
	Fill{buffer, 0.5}.Run()
	return buffer
}

// BenchmarkResNet50 has each pass of each convolution alone, and then all of a training step's in turn, which
// find their operands out of the cache. Rates count the operations of a direct convolution.
func BenchmarkResNet50(b *testing.B) {
	for _, batch := range []int{1, 16} {
		b.Run(fmt.Sprint("batch", batch), func(b *testing.B) {
			var step []driver.Kernel
			var total int
			for _, l := range resNet50 {
				s := ConvShape{batch, l.in, l.side, l.side, l.out, l.kernel, l.kernel, l.stride, l.kernel / 2, true}
				h, w := s.Out()
				ins, outs, taps := batch*l.in*l.side*l.side, batch*l.out*h*w, l.in*l.kernel*l.kernel
				x, dx, y, dy := allocated(b, ins), allocated(b, ins), allocated(b, outs), allocated(b, outs)
				filters, dw := allocated(b, l.out*taps), allocated(b, l.out*taps)
				c := convolution{Conv{Y: y, X: x, W: filters, Shape: s}, ConvInputGrad{dx, dy, filters, s}, ConvWeightGrad{DW: dw, X: x, DY: dy, Shape: s}}
				benchmarkConvolution(b, fmt.Sprintf("%dx%d,%d-%d,k%d,s%d", l.count, l.side, l.in, l.out, l.kernel, l.stride), c)
				for range l.count {
					step, total = append(step, c.forward, c.input, c.weight), total+3*2*outs*taps
				}
			}
			benchmark(b, "step", total, step...)
		})
	}
}
