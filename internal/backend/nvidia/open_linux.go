package nvidia

import (
	"runtime"

	"github.com/ebitengine/purego"
)

// open returns a function that finds a library's symbols, and gives 0 for those that it lacks.
func open(file string) (lookUp func(symbol string) uintptr, err error) {
	runtime.LockOSThread() // The loader keeps its reason for failing by thread.
	defer runtime.UnlockOSThread()
	library, err := purego.Dlopen(file, purego.RTLD_LAZY|purego.RTLD_LOCAL)
	return func(symbol string) uintptr {
		address, _ := purego.Dlsym(library, symbol)
		return address
	}, err
}
