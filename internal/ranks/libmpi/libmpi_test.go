//go:build unix && (amd64 || arm64)

package libmpi

import (
	"runtime"
	"testing"

	"github.com/ebitengine/purego"
	"github.com/stretchr/testify/assert"
)

// The libraries that are installed grant whatever is asked for, so this one is made of Go functions.
func TestInitChecksTheThreadLevel(t *testing.T) {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	l := &Library{Family: MPICH, functions: map[string]uintptr{}}
	succeed := purego.NewCallback(func() int { return 0 })
	for _, function := range functions {
		l.functions[function] = succeed
	}
	const single, multiple = 0, 3
	for level := int32(single); level <= multiple; level++ {
		l.functions["Init_thread"] = purego.NewCallback(func(_, _, _ uintptr, granted *int32) int {
			*granted = level
			return 0
		})
		if _, _, err := l.Init(); level == single {
			assert.ErrorContains(t, err, "does not allow a process to have threads")
		} else {
			assert.NoError(t, err)
		}
	}
}
