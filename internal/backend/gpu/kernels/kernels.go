// Package kernels is package compute's kernel set on a GPU. Each Go file queues some of them, and the CUDA C file of the
// same name has their code. The CPU's Run methods say what they compute.
package kernels

import (
	"embed"
	"fmt"
	"reflect"

	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

//go:embed *.cu *.cuh
var files embed.FS

// These are filled in as the package is initialised.
var (
	sources   []*gpu.Source
	launchers = map[reflect.Type]func(*gpu.Work, driver.Kernel){}
)

// source names some headers, and then the file that uses them.
func source(names ...string) *gpu.Source {
	sources = append(sources, &gpu.Source{Files: files, Names: names})
	return sources[len(sources)-1]
}

// implement makes launch the way to queue kernels of its type.
func implement[K driver.Kernel](launch func(*gpu.Work, K)) {
	launchers[reflect.TypeFor[K]()] = func(w *gpu.Work, k driver.Kernel) { launch(w, k.(K)) }
}

// Launch queues any of the kernels.
func Launch(w *gpu.Work, k driver.Kernel) {
	launch, ok := launchers[reflect.TypeOf(k)]
	if !ok {
		panic(fmt.Sprintf("kernels: a GPU has no %T", k))
	}
	launch(w, k)
}

func ceilDiv(n, by int) int { return (n + by - 1) / by }
