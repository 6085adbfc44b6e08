// Package gputest gives tests a GPU, by the real bindings.
//
// With ZEROSHARD_GPU=1 that is the machine's own. With ZEROSHARD_CUDA naming a folder of NVIDIA's packages, as cuda.yml
// lists them, it is a stand-in for the libraries, which g++ builds from the folder standin. With neither, tests skip.
package gputest

import (
	"cmp"
	"embed"
	"fmt"
	"hash/crc32"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"sync"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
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

//go:embed standin
var standIn embed.FS

// The stand-in is one library. Those that it stands in for are empty ones that depend on it.
var libraries = []string{"libcuda.so.1", "libnvrtc.so.13", "libcublas.so.13", "libnccl.so.2"}

// loadStandIn needs no hook in the product: asked for a name that it has loaded already, the system gives that library.
var loadStandIn = sync.OnceValue(func() error {
	folder, err := buildStandIn()
	for _, library := range libraries {
		err = cmp.Or(err, nvidia.Preload(filepath.Join(folder, library)))
	}
	return err
})

// buildStandIn returns the libraries' folder, which is named for their source and kept for other processes.
var buildStandIn = sync.OnceValues(func() (string, error) {
	files, _ := fs.Sub(standIn, "standin")
	names, _ := fs.Glob(files, "*")
	hash := crc32.NewIEEE()
	for _, name := range names {
		text, _ := fs.ReadFile(files, name)
		hash.Write(text)
	}
	cache, err := os.UserCacheDir()
	if err != nil {
		return "", err
	}
	version := hash.Sum32() >> 1
	folder := filepath.Join(cache, "zeroshard-standin", fmt.Sprint(version))
	if _, err := os.Stat(folder); err == nil {
		return folder, nil
	}
	draft := fmt.Sprint(folder, "-", os.Getpid())
	defer os.RemoveAll(draft)
	if err := cmp.Or(os.CopyFS(draft, files), compile(draft, version)); err != nil {
		return "", err
	}
	_ = os.Rename(draft, folder) // Another process may have been quicker.
	return folder, nil
})

func compile(folder string, version uint32) error {
	link := func(library string, args ...string) error {
		command := exec.Command("g++", append(args, "-shared", "-fPIC", "-o", library, "-Wl,-soname,"+library)...)
		command.Dir = folder
		if output, err := command.CombinedOutput(); err != nil {
			return fmt.Errorf("building the stand-in: %w\n%s", err, output)
		}
		return nil
	}
	sources, _ := fs.Glob(os.DirFS(folder), "*.cc")
	flags := []string{"-std=c++20", "-O2", "-Wall", "-Werror", fmt.Sprint("-DVERSION=", version)}
	err := link("libstandin.so", slices.Concat(flags, headers(), sources)...)
	for _, library := range libraries {
		err = cmp.Or(err, link(library, "-Wl,--no-as-needed,-rpath,$ORIGIN", "libstandin.so"))
	}
	return err
}
