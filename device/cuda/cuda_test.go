package cuda_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/norm"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

func open(t *testing.T) *cuda.GPU {
	t.Helper()
	gputest.Require(t)
	gpu, err := cuda.Open(0)
	require.NoError(t, err)
	t.Cleanup(func() { _ = gpu.Close() })
	return gpu
}

func alloc(t *testing.T, on device.Device, n int) device.Buffer {
	t.Helper()
	b, err := on.Alloc(device.Float32, n)
	require.NoError(t, err)
	return b
}

func assertAll(t *testing.T, want float32, b device.Buffer) {
	t.Helper()
	got := make([]float32, b.Len())
	assert.NoError(t, b.ReadFloats(got))
	assert.True(t, slices.Equal(slices.Repeat([]float32{want}, len(got)), got), "want all %v", want)
}

func TestCopiesKeepTheirPlaceAmongKernelsOnAnyThread(t *testing.T) {
	on := open(t).Device()
	var all sync.WaitGroup
	for _, n := range []int{100, 60_000, 300_000} { // The staging memory fills several times, and the last bypasses it.
		for _, host := range []device.Device{on.Host(), device.CPU()} {
			src, a, sum := alloc(t, host, n), alloc(t, on, n), alloc(t, on, n)
			all.Go(func() {
				defer host.Free(src)
				compute.Launch(on, compute.Fill{Dst: sum})
				for i := range 20 {
					compute.Launch(host, compute.Fill{Dst: src, Value: float32(i)})
					assert.NoError(t, device.Copy(a, src))
					runtime.Gosched()
					compute.Launch(on, compute.Accumulate{Dst: sum, Keep: true, Srcs: []device.Buffer{a}})
				}
				assertAll(t, 190, sum)
			})
		}
	}
	all.Wait()
}

func TestMemoryOutlivesTheWorkQueuedOnIt(t *testing.T) {
	on := open(t).Device()
	for _, n := range []int{1000, 40 << 20} { // The second is too large to be kept for reuse.
		src, dst := alloc(t, on, n), alloc(t, on, 10)
		compute.Launch(on, compute.Fill{Dst: src.Slice(0, 10), Value: 3})
		require.NoError(t, device.Copy(dst, src.Slice(0, 10)))
		on.Free(src)
		require.NoError(t, alloc(t, on, n).Slice(0, 10).WriteFloats(make([]float32, 10)))
		assertAll(t, 3, dst)
	}
}

func TestTalliesArriveHoweverManyAreQueued(t *testing.T) {
	on := open(t).Device()
	values, tallies := alloc(t, on, 64<<10), make([]norm.Tally, 40)
	for i := range tallies {
		require.NoError(t, values.WriteFloats(slices.Repeat([]float32{float32(i)}, values.Len())))
		compute.Launch(on, compute.Accumulate{Dst: values, Keep: true, Tally: &tallies[i]})
	}
	require.NoError(t, on.Wait())
	for i, tally := range tallies {
		assert.Equal(t, float64(256*i), tally.L2())
	}

	tallies = make([]norm.Tally, 7000) // more than cross in one copy
	for i := range tallies {
		compute.Launch(on, compute.Accumulate{Dst: values.Slice(0, i%2), Keep: true, Tally: &tallies[i]})
	}
	require.NoError(t, on.Wait())
	for i, tally := range tallies {
		require.Equal(t, float64(39*(i%2)), tally.L2())
	}
}

func TestRunningOutOfMemoryHarmsNothing(t *testing.T) {
	gpu := open(t)
	_, total, err := gpu.Memory()
	require.NoError(t, err)
	_, err = gpu.Device().Alloc(device.Byte, int(2*total))
	require.ErrorContains(t, err, "cuda:0 is out of memory")
	b := alloc(t, gpu.Device(), 5)
	compute.Launch(gpu.Device(), compute.Fill{Dst: b, Value: 2})
	assertAll(t, 2, b)
	assert.NoError(t, gpu.Close())
}

func TestAFaultIsNotTakenForALackOfMemory(t *testing.T) {
	if gputest.OnHardware() {
		t.Skip("a real fault would last as long as the process")
	}
	for name, memory := range map[string]func(device.Device) device.Device{
		"device": func(on device.Device) device.Device { return on },
		"pinned": device.Device.Host,
	} {
		t.Run(name, func(t *testing.T) {
			gpu := open(t)
			on := gpu.Device()
			compute.Launch(on, compute.Fill{Dst: alloc(t, on, 5), Value: 1}) // Close must wait for this, to unload it.
			t.Setenv("STANDIN_FAULT", "1")
			_, err := memory(on).Alloc(device.Byte, 1)
			assert.ErrorContains(t, err, "CUDA error 700")
			assert.Equal(t, err, gpu.Close())
		})
	}
}

func TestClosingGivesAllMemoryBack(t *testing.T) {
	watcher, gpu := open(t), open(t)
	on := gpu.Device()
	kept, pinned := alloc(t, on, 8<<20), alloc(t, on.Host(), 1000)
	on.Free(alloc(t, on, 8<<20))
	before, _, _ := watcher.Memory()
	require.NoError(t, gpu.Close())
	after, _, _ := watcher.Memory()
	if !gputest.OnHardware() { // where other packages' tests take memory meanwhile
		assert.GreaterOrEqual(t, after-before, int64(64<<20))
	}

	compute.Launch(on, compute.Fill{Dst: kept, Value: 1})
	assert.EqualError(t, on.Wait(), "cuda:0: it is closed")
	on.Free(kept)
	on.Host().Free(pinned)
	_, err := on.Alloc(device.Byte, 1)
	assert.EqualError(t, err, "cuda:0: it is closed")
}

func TestAKernelRefusesTheHostsMemory(t *testing.T) {
	on := open(t).Device()
	assert.PanicsWithValue(t, "gpu: a kernel on cuda:0 was given the memory of cpu", func() {
		compute.Launch(on, compute.Fill{Dst: device.Floats(make([]float32, 3)), Value: 1})
	})
}

func TestDamagedCompiledKernelsAreMadeAgain(t *testing.T) {
	gputest.Require(t)
	t.Setenv("XDG_CACHE_HOME", t.TempDir())
	fill := func() string {
		on := open(t).Device()
		b := alloc(t, on, 5)
		compute.Launch(on, compute.Fill{Dst: b, Value: 2})
		assertAll(t, 2, b)
		files, _ := filepath.Glob(filepath.Join(os.Getenv("XDG_CACHE_HOME"), "zeroshard", "kernels", "*"))
		require.Len(t, files, 1)
		return files[0]
	}
	require.NoError(t, os.Truncate(fill(), 100))
	mended, err := os.Stat(fill())
	require.NoError(t, err)
	assert.Greater(t, mended.Size(), int64(100))
	reused, err := os.Stat(fill())
	require.NoError(t, err)
	assert.Equal(t, mended.ModTime(), reused.ModTime())
}

func TestOpenSaysWhatIsMissing(t *testing.T) {
	if os.Getenv("ZEROSHARD_TEST_OPEN") != "" {
		_, err := cuda.Open(0)
		fmt.Println(err)
		return
	}
	elsewhere := func(t *testing.T, environment ...string) string {
		child := exec.Command(os.Args[0], "-test.run=^TestOpenSaysWhatIsMissing$")
		child.Env = slices.Concat(os.Environ(), environment, []string{"ZEROSHARD_TEST_OPEN=1"})
		output, err := child.Output()
		require.NoError(t, err)
		return string(output)
	}
	t.Run("driver", func(t *testing.T) {
		if _, err := os.Stat("/proc/driver/nvidia"); err == nil {
			t.Skip("this machine has one")
		}
		assert.Regexp(t, "^cannot load NVIDIA's driver: ", elsewhere(t, "LD_LIBRARY_PATH="))
	})
	t.Run("GPU", func(t *testing.T) {
		assert.Regexp(t, "^NVIDIA's driver finds no GPU", elsewhere(t, append(gputest.Environment(t), "CUDA_VISIBLE_DEVICES=")...))
	})
	t.Run("version", func(t *testing.T) {
		if gputest.OnHardware() {
			t.Skip("only the stand-in can pose as another driver")
		}
		assert.Regexp(t, "^NVIDIA's driver is for CUDA 11: ", elsewhere(t, append(gputest.Environment(t), "STANDIN_DRIVER=11080")...))
		if _, err := nvidia.OpenNVRTC("libnvrtc.so.12"); err != nil { // The stand-in has only that of 13.
			assert.Regexp(t, "^cannot load NVRTC: install that of CUDA 12, ", elsewhere(t, append(gputest.Environment(t), "STANDIN_DRIVER=12040")...))
		}
	})
	t.Run("number", func(t *testing.T) {
		gputest.Require(t)
		_, err := cuda.Open(99)
		assert.ErrorContains(t, err, "there is no GPU 99")
	})
}

// The example cannot have its output checked in the usual way, since that could not skip.
func TestExample(t *testing.T) {
	gputest.Require(t)
	output, err := os.Create(filepath.Join(t.TempDir(), "output"))
	require.NoError(t, err)
	defer output.Close()
	defer func(stdout *os.File) { os.Stdout = stdout }(os.Stdout)
	os.Stdout = output
	Example()
	printed, err := os.ReadFile(output.Name())
	require.NoError(t, err)
	assert.Equal(t, "the gradient's norm is 5\n", string(printed))
}
