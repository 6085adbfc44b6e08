package libmpi

import (
	"cmp"
	"fmt"
	"unsafe"
)

// funneled is the thread level at which a process may have many threads, if only the one that started MPI calls it.
const funneled = 1

// Init starts MPI, which can be done once in a process, and returns this process's place in its world. Failures come
// back as errors from then on; one in starting may still end the process, with the library's own message.
func (l *Library) Init() (rank, size int, err error) {
	var granted, me, all int32
	shielded(func() { err = l.call("Init_thread", 0, 0, funneled, uintptr(unsafe.Pointer(&granted))) })
	if err != nil {
		return 0, 0, err
	}
	if granted < funneled {
		return 0, 0, fmt.Errorf("this build of %s does not allow a process to have threads: use one that grants MPI_THREAD_FUNNELED", l.Family)
	}
	err = cmp.Or(
		l.call("Comm_set_errhandler", l.world, l.errorsReturn),
		l.call("Comm_set_errhandler", l.self, l.errorsReturn), // for the calls that name no communicator
		l.call("Comm_rank", l.world, uintptr(unsafe.Pointer(&me))),
		l.call("Comm_size", l.world, uintptr(unsafe.Pointer(&all))),
	)
	return int(me), int(all), err
}

// Neighbours returns the ranks that can share memory with this one, itself included, ascending. It is collective.
func (l *Library) Neighbours(rank int) ([]int, error) {
	var host uintptr
	var size int32
	if err := l.call("Comm_split_type", l.world, uintptr(l.splitShared), uintptr(rank), l.infoNull, uintptr(unsafe.Pointer(&host))); err != nil {
		return nil, err
	}
	if err := l.call("Comm_size", host, uintptr(unsafe.Pointer(&size))); err != nil {
		return nil, err
	}
	const each = unsafe.Sizeof(rank)
	ranks := make([]int, size)
	return ranks, cmp.Or(
		l.call("Allgather", uintptr(unsafe.Pointer(&rank)), each, l.byteType, uintptr(unsafe.Pointer(&ranks[0])), each, l.byteType, host),
		l.call("Comm_free", uintptr(unsafe.Pointer(&host))),
	)
}

// Finalize ends MPI for good. It is collective, and no request may be pending.
func (l *Library) Finalize() (err error) {
	shielded(func() { err = l.call("Finalize") })
	return err
}

// Abort has the launcher kill every process of the world, this one included. It returns only if it fails.
func (l *Library) Abort(status int) error { return l.call("Abort", l.world, uintptr(status)) }
