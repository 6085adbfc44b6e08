// Package gputest gives tests a GPU, by the real bindings.
//
// With ZEROSHARD_GPU=1 that is the machine's own. With ZEROSHARD_CUDA naming a folder of NVIDIA's packages, as cuda.yml
// lists them, it is a stand-in for the libraries, which g++ builds from the folder standin. With neither, tests skip.
package gputest

import (
	"os"
	"path/filepath"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
)

// OnHardware reports whether the GPUs are real.
func OnHardware() bool { return os.Getenv("ZEROSHARD_GPU") != "" }

// Available reports whether there are GPUs of either kind.
func Available() bool { return OnHardware() || os.Getenv("ZEROSHARD_CUDA") != "" }

// Require skips the test unless there are GPUs. After it, the bindings find them.
func Require(t testing.TB) {
	t.Helper()
	if !Available() {
		t.Skip("there is no GPU: set ZEROSHARD_GPU=1 for a real one, or ZEROSHARD_CUDA for a stand-in")
	}
	if !OnHardware() {
		require.NoError(t, loadStandIn())
	}
}

// Environment is Require for another process: it returns what to add to that one's environment.
func Environment(t testing.TB) []string {
	t.Helper()
	if Require(t); OnHardware() {
		return nil
	}
	folder, _ := buildStandIn()
	return []string{"LD_LIBRARY_PATH=" + folder}
}

var opened sync.Map // by index: a function that returns the GPU

// Device returns a GPU that all of a process's tests share, since a real one is slow to open. It skips the test if there
// are too few, and fails it if the GPU has failed by the end.
func Device(t testing.TB, index int) device.Device {
	t.Helper()
	Require(t)
	count, err := cuda.Count()
	require.NoError(t, err)
	if index >= count {
		t.Skipf("there are only %d GPUs", count)
	}
	open, _ := opened.LoadOrStore(index, sync.OnceValues(func() (*cuda.GPU, error) { return cuda.Open(index) }))
	gpu, err := open.(func() (*cuda.GPU, error))()
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, gpu.Device().Wait()) })
	return gpu.Device()
}

// Toolkit returns the flags that give g++ NVIDIA's headers, and the file of the real NVRTC. It skips the test without them.
func Toolkit(t testing.TB) (includes []string, nvrtc string) {
	t.Helper()
	if os.Getenv("ZEROSHARD_CUDA") == "" {
		t.Skip("it needs NVIDIA's headers and NVRTC: set ZEROSHARD_CUDA to an environment made from cuda.yml")
	}
	return headers(), filepath.Join(os.Getenv("ZEROSHARD_CUDA"), "lib", "libnvrtc.so.13")
}

func headers() (flags []string) {
	for _, pattern := range []string{"include", "targets/*/include"} {
		folders, _ := filepath.Glob(filepath.Join(os.Getenv("ZEROSHARD_CUDA"), pattern))
		for _, folder := range folders {
			flags = append(flags, "-isystem", folder)
		}
	}
	return flags
}
