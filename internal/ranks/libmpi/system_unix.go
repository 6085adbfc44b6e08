//go:build unix

package libmpi

import (
	"os"
	"runtime"
	"strings"
	"sync"
	"syscall"
	"time"
	"unsafe"

	"github.com/ebitengine/purego"
)

// uncached are the settings that stop network cards' drivers from remembering which pages lie behind an address. They
// learn that pages have gone by watching the C library, which Go does not go through, and would then send stale ones.
var uncached = map[string]string{
	"UCX_MEM_EVENTS":              "no",
	"OMPI_MCA_mpi_leave_pinned":   "0",
	"FI_MR_CACHE_MAX_COUNT":       "0",
	"MV2_USE_LAZY_MEM_UNREGISTER": "0",
}

// load returns a function that finds a library's symbols, and gives 0 for those that it lacks.
func load(name string) (lookUp func(symbol string) uintptr, err error) {
	for variable, value := range uncached {
		if _, set := os.LookupEnv(variable); !set {
			if err := os.Setenv(variable, value); err != nil {
				return nil, err
			}
		}
	}
	var library uintptr
	// Open MPI's plug-ins expect to find its symbols among the global ones.
	shielded(func() { library, err = purego.Dlopen(name, purego.RTLD_LAZY|purego.RTLD_GLOBAL) })
	if err != nil && strings.Contains(err.Error(), name) && strings.Contains(strings.ToLower(err.Error()), "no such file") {
		err = ErrAbsent // and not one that it depends on
	}
	return func(symbol string) uintptr {
		address, _ := purego.Dlsym(library, symbol)
		return address
	}, err
}

// libc finds the C library's functions, before MPI has had a chance to put its own in their place.
var libc = sync.OnceValue(func() (c struct{ sigaction, sigmask, yield, sleep uintptr }) {
	for name, function := range map[string]*uintptr{"sigaction": &c.sigaction, "pthread_sigmask": &c.sigmask, "sched_yield": &c.yield, "usleep": &c.sleep} {
		*function, _ = purego.Dlsym(purego.RTLD_DEFAULT, name)
	}
	return c
})

// shielded calls f, and leaves signals to Go whatever f does.
//
// As they are loaded or started, libraries install handlers to print a stack or to clean up. Those would turn a nil
// dereference into a crash, keep signals from os/signal, and overflow a goroutine's stack, so Go's are put back.
// And the threads that libraries start inherit a mask, which keeps signals meant for the process away from them.
func shielded(f func()) {
	type opaque [32]uint64 // larger than any system's struct sigaction or sigset_t
	setMask := uintptr(3)
	if runtime.GOOS == "linux" {
		setMask = 2
	}
	var handlers [65]opaque
	for signal := 1; signal < len(handlers); signal++ {
		// The numbers that are no signal, or cannot be caught, fail harmlessly both times.
		purego.SyscallN(libc().sigaction, uintptr(signal), 0, uintptr(unsafe.Pointer(&handlers[signal])))
		defer func() {
			purego.SyscallN(libc().sigaction, uintptr(signal), uintptr(unsafe.Pointer(&handlers[signal])), 0)
		}()
	}
	var blocked, before opaque
	blocked[0] = ^uint64(1<<(syscall.SIGSEGV-1) | 1<<(syscall.SIGBUS-1) | 1<<(syscall.SIGFPE-1) | 1<<(syscall.SIGILL-1))
	purego.SyscallN(libc().sigmask, setMask, uintptr(unsafe.Pointer(&blocked)), uintptr(unsafe.Pointer(&before)))
	defer func() { purego.SyscallN(libc().sigmask, setMask, uintptr(unsafe.Pointer(&before)), 0) }()
	f()
}

// Yield gives this thread's processor to any other thread that is waiting for it.
func Yield() { purego.SyscallN(libc().yield) }

// Nap sleeps for less than the millisecond that Go's timers may take.
func Nap(d time.Duration) { purego.SyscallN(libc().sleep, uintptr(d.Microseconds())) }
