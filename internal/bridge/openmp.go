package bridge

import (
	"sync"
	"sync/atomic"

	"github.com/ebitengine/purego"

	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

type openMPArgs struct {
	Parallel uintptr // GOMP_parallel, which LLVM's and Intel's runtimes have too
}

// useOpenMP has kernels run on the calling thread's team, as PyTorch's do.
func (*Server) useOpenMP(args openMPArgs) error {
	var loops sync.Map // C may not keep a pointer of Go's, so it is given a number.
	var last atomic.Uintptr
	member := purego.NewCallback(func(number uintptr) uintptr {
		work, _ := loops.Load(number)
		work.(func())()
		return 0
	})
	parallel.UseTeam(func(work func()) {
		const defaultThreads, noFlags = 0, 0
		number := last.Add(1)
		loops.Store(number, work)
		defer loops.Delete(number)
		purego.SyscallN(args.Parallel, member, number, defaultThreads, noFlags)
	})
	return nil
}
