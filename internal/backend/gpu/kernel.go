package gpu

import (
	"bytes"
	"crypto/sha256"
	_ "embed" // for the prelude
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"runtime"

	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
)

//go:embed prelude.cuh
var prelude string

// A Source is files of CUDA C that are compiled together, when one of their kernels is first launched. They come after
// prelude.cuh, and the declarations of the kernels and their arguments.
type Source struct {
	Files   fs.FS
	Names   []string
	Kernels []string       // that have been defined
	args    []reflect.Type // of each
	threads []int          // the most in a block of each
}

// A Kernel is a function that a source defines with the macro KERNEL.
type Kernel[Args any] struct {
	source *Source
	name   string
}

// Define must be called before any of the source's kernels is launched.
func Define[Args any](in *Source, name string) Kernel[Args] { return DefineFor[Args](in, name, 1024) }

// DefineFor is Define for blocks of at most so many threads. The fewer they are, the more registers each may have.
func DefineFor[Args any](in *Source, name string, threads int) Kernel[Args] {
	in.Kernels, in.args, in.threads = append(in.Kernels, name), append(in.args, reflect.TypeFor[Args]()), append(in.threads, threads)
	return Kernel[Args]{in, name}
}

// Launch queues the kernel on a row of blocks, if there are any. Each is a row of threads: whole warps, at most 1024.
func (k Kernel[Args]) Launch(w *Work, blocks, threads int, args Args) {
	if blocks == 0 {
		return
	}
	if blocks >= 1<<31 {
		w.Must(fmt.Errorf("%d blocks of threads are too many", blocks))
	}
	w.Scoped(func() {
		params := []*byte{&w.encode(make([]byte, 0, 256), reflect.ValueOf(args))[0]}
		f, g := w.function(k.source, k.name), w.gpu
		w.Must(g.cu.LaunchKernel(f, uint32(blocks), 1, 1, uint32(threads), 1, 1, 0, g.compute, &params[0], nil).Err())
		runtime.KeepAlive(params)
	})
}

// Threads is the size of a block that has no reason for another.
const Threads = 256

// Each queues a kernel that goes over each(n).
func (k Kernel[Args]) Each(w *Work, n int, args Args) {
	const mostBlocks = 1 << 20
	k.Launch(w, min((n+Threads-1)/Threads, mostBlocks), Threads, args)
}

// text returns all that is compiled.
func (s *Source) text() (string, error) {
	d := declarations{declared: map[reflect.Type]bool{}}
	d.text.WriteString(prelude)
	for i, name := range s.Kernels {
		args := d.name(s.args[i])
		fmt.Fprintf(&d.text, "constexpr int %sThreads = %d;\nKERNEL(%[1]s, %[3]s);\n", name, s.threads[i], args)
	}
	for _, name := range s.Names {
		text, err := fs.ReadFile(s.Files, name)
		if err != nil {
			return "", err
		}
		fmt.Fprintf(&d.text, "#line 1 %q\n%s", name, text)
	}
	return d.text.String(), nil
}

// A module is a source that a GPU has loaded.
type module struct {
	handle    nvidia.Module
	functions map[string]nvidia.Function
}

func (w *Work) function(s *Source, name string) nvidia.Function {
	g, m := w.gpu, w.modules[s]
	if m == nil {
		image, err := s.cachedImage(g.compiler, g.arch)
		w.Must(err)
		m = &module{functions: map[string]nvidia.Function{}}
		if err := g.synchronizing(func() error { return g.cu.ModuleLoadData(&m.handle, &image[0]).Err() }); err != nil {
			w.Must(fmt.Errorf("the driver cannot load NVRTC's code: %w", err))
		}
		w.modules[s] = m
	}
	if _, ok := m.functions[name]; !ok {
		var f nvidia.Function
		w.Must(g.synchronizing(func() error { return g.cu.ModuleGetFunction(&f, m.handle, name).Err() }))
		m.functions[name] = f
	}
	return m.functions[name]
}

// options leave each product rounded, as the CPU's update has it. A kernel that wants a fused one calls fmaf.
func options(arch string) []string {
	return []string{"--gpu-architecture=" + arch, "--std=c++17", "--fmad=false", "--device-as-default-execution-space", "-lineinfo"}
}

// Compile returns the source's machine code for an architecture such as "sm_90", and any warnings.
func (s *Source) Compile(compiler *nvidia.NVRTC, arch string) (image []byte, warnings string, err error) {
	text, err := s.text()
	if err != nil {
		return nil, "", err
	}
	return compiler.Compile(s.Names[len(s.Names)-1], text, options(arch))
}

// cachedImage is Compile, by way of the user's cache folder. A file there is named for all that it was made from, and
// starts with the hash of the rest, so one that is damaged or half written is made again.
func (s *Source) cachedImage(compiler *nvidia.NVRTC, arch string) ([]byte, error) {
	text, err := s.text()
	if err != nil {
		return nil, err
	}
	var major, minor int32
	compiler.Version(&major, &minor)
	key := sha256.Sum256(fmt.Append(nil, major, minor, options(arch), text))
	folder, uncached := os.UserCacheDir()
	path := filepath.Join(folder, "zeroshard", "kernels", fmt.Sprintf("%x", key[:16]))
	if file, _ := os.ReadFile(path); uncached == nil && len(file) > sha256.Size {
		if hash := sha256.Sum256(file[sha256.Size:]); bytes.HasPrefix(file, hash[:]) {
			return file[sha256.Size:], nil
		}
	}
	image, _, err := s.Compile(compiler, arch)
	if err == nil && uncached == nil && os.MkdirAll(filepath.Dir(path), 0o700) == nil {
		hash := sha256.Sum256(image)
		_ = os.WriteFile(path, append(hash[:], image...), 0o600) // With no cache it is only slower.
	}
	return image, err
}
