package gpu_test

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

func TestAPauseKeepsBackOnlyWhatMayWaitForEveryGPU(t *testing.T) {
	open := func() (device.Device, device.Buffer, device.Buffer) {
		gputest.Require(t)
		g, err := cuda.Open(0)
		require.NoError(t, err)
		t.Cleanup(func() { require.NoError(t, g.Close()) })
		x, err := g.Device().Alloc(device.Float32, 4)
		require.NoError(t, err)
		y, err := g.Device().Alloc(device.Float32, 4)
		require.NoError(t, err)
		return g.Device(), x, y
	}
	warm, x, _ := open()
	compute.Launch(warm, compute.Fill{Dst: x, Value: 1}) // so that it is not the compiler that takes the time below
	on, x, y := open()
	cycle := func(on device.Device) func() {
		return func() {
			b, _ := on.Alloc(device.Float32, 12345)
			on.Free(b)
		}
	}
	for name, call := range map[string]func(){
		"memory":        cycle(on),
		"pinned memory": cycle(on.Host()),
		"a kernel":      func() { compute.Launch(on, compute.Fill{Dst: x, Value: 1}) },
		"a product":     func() { compute.Launch(on, compute.MatMul{C: y, A: x, B: x, M: 2, N: 2, K: 2}) },
	} {
		end, done := gpu.PauseSyncs(), make(chan struct{})
		go func() {
			defer close(done)
			call()
		}()
		select {
		case <-done:
			t.Errorf("%s did not wait for the pause to end", name)
		case <-time.After(50 * time.Millisecond):
		}
		end()
		<-done

		end = gpu.PauseSyncs()
		call() // The second time, there is nothing to make or load.
		end()
	}
}
