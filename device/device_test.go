package device_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
)

func ExampleBuffer() {
	buffer := device.Halves(device.BFloat16, make([]uint16, 3))
	if err := buffer.WriteFloats([]float32{1, 3.14159, 1000.5}); err != nil {
		panic(err)
	}
	tail := make([]float32, 2)
	if err := buffer.Slice(1, 3).ReadFloats(tail); err != nil {
		panic(err)
	}
	fmt.Println(buffer.DType(), buffer.Size(), tail)
	// Output: bfloat16 6 [3.140625 1000]
}

func alloc(t *testing.T, on device.Device, dtype device.DType, n int) device.Buffer {
	b, err := on.Alloc(dtype, n)
	require.NoError(t, err)
	t.Cleanup(func() { on.Free(b) })
	return b
}

func TestValuesSurviveEveryRoute(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		for _, dtype := range []device.DType{device.Float32, device.BFloat16, device.Float16} {
			for _, n := range []int{0, 1, 70_001} {
				values, back := make([]float32, n), make([]float32, n)
				for i := range values {
					values[i] = float32(i%251) / 4
				}
				first, second := alloc(t, on, dtype, n), alloc(t, devicetest.Opaque(t), dtype, n)
				require.NoError(t, first.WriteFloats(values))
				require.NoError(t, device.Copy(second, first))
				compute.Launch(on, compute.Fill{Dst: first}) // comes after the copy
				require.NoError(t, second.ReadFloats(back))
				assert.Equal(t, values, back)
			}
		}
	})
}

func TestMismatchesAreErrors(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		b := alloc(t, on, device.Float16, 4)
		require.ErrorContains(t, b.ReadFloats(make([]float32, 2)), "cannot copy 4 float16 values to a buffer of 2 float32")
		require.Error(t, b.WriteFloats(make([]float32, 5)))
		require.Error(t, b.As(device.Int32).ReadFloats(make([]float32, 2)))
		for _, n := range []int{-1, math.MaxInt} {
			_, err := on.Alloc(device.Float32, n)
			require.ErrorContains(t, err, "cannot allocate")
		}
		assert.Panics(t, func() { b.Slice(0, 2).Slice(0, 3) })
	})
	_, err := device.CPU().Alloc(device.Byte, 1<<60)
	assert.ErrorContains(t, err, "cpu is out of memory")
}

func TestOpaqueDeviceKeepsItsMemoryApart(t *testing.T) {
	on := devicetest.Opaque(t)
	b := alloc(t, on, device.Float32, 1)
	_, addressable := b.HostFloats()
	assert.False(t, addressable)
	assert.Panics(t, func() { compute.Launch(on, compute.Convert{Dst: b, Src: device.Floats([]float32{1})}) })

	compute.Launch(on, compute.Fill{Dst: b, Value: 2})
	peek := (*float32)(b.UnsafePointer())
	assert.True(t, math.IsNaN(float64(*peek)), "a kernel ran before anything waited for it")
	require.NoError(t, on.Wait())
	assert.InDelta(t, 2, *peek, 0)
}
