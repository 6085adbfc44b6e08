// Package libmpi calls an MPI library that it loads at run time.
//
// MPI fixes the names of its functions, but not the types of its handles nor the values of its constants. Nearly every
// library follows one of two families in those. All calls on a [Library] must come from one locked thread.
package libmpi

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"unsafe"

	"github.com/ebitengine/purego"
)

// A Family is the libraries that share a binary interface.
type Family string

// MPICH's family includes Intel MPI, MVAPICH and Cray MPICH.
const (
	OpenMPI Family = "Open MPI"
	MPICH   Family = "MPICH"
)

// An abi is what a family's mpi.h says.
type abi struct {
	world, self, byteType, errorsReturn, infoNull uintptr
	anySource, splitShared                        int
	handleWords, statusWords, errorWord           int // of 32 bits: two sizes, and the place of a status's MPI_ERROR
}

var mpichABI = abi{
	world: 0x44000000, self: 0x44000001, byteType: 0x4c00010d, errorsReturn: 0x54000001, infoNull: 0x1c000000,
	anySource: -2, splitShared: 1,
	handleWords: 1, statusWords: 5, errorWord: 4,
}

// openMPIABI looks up the library's variables, whose addresses are its handles.
func openMPIABI(address func(symbol string) uintptr) abi {
	const pointer = int(unsafe.Sizeof(uintptr(0)) / 4)
	return abi{
		world: address("ompi_mpi_comm_world"), self: address("ompi_mpi_comm_self"), byteType: address("ompi_mpi_byte"),
		errorsReturn: address("ompi_mpi_errors_return"), infoNull: address("ompi_mpi_info_null"),
		anySource: -1, splitShared: 0,
		handleWords: pointer, statusWords: 4 + pointer, errorWord: 2,
	}
}

// A Library is a loaded MPI.
type Library struct {
	Family Family
	abi
	functions map[string]uintptr

	pending                    []*Request
	handles, indices, statuses []int32 // Poll's arguments
}

var functions = strings.Fields(`Init_thread Finalize Abort Error_string Comm_set_errhandler Comm_rank Comm_size Comm_split_type
	Comm_free Allgather Isend Irecv Iprobe Cancel Testsome Test_cancelled Get_count`)

// ErrAbsent is wrapped by the error of [Open] when the system has no library of that name.
var ErrAbsent = errors.New("there is no such library")

// Open loads a library, by its path or as the system's loader finds it. It can never be unloaded.
func Open(name string) (*Library, error) {
	lookUp, err := load(name)
	if err != nil {
		return nil, fmt.Errorf("cannot load MPI from %s: %w", name, err)
	}
	address := func(symbol string) uintptr {
		found := lookUp(symbol)
		if found == 0 && err == nil {
			err = fmt.Errorf("%s lacks %s: it must be a library of MPI 3 or later", name, symbol)
		}
		return found
	}
	l := &Library{functions: map[string]uintptr{}}
	for _, function := range functions {
		l.functions[function] = address("MPI_" + function)
	}
	switch {
	case err != nil:
	case lookUp("ompi_mpi_comm_world") != 0:
		l.Family, l.abi = OpenMPI, openMPIABI(address)
	case lookUp("MPIR_Dup_fn") != 0: // their mpi.h names it, so the whole family exports it
		l.Family, l.abi = MPICH, mpichABI
	default:
		err = fmt.Errorf("%s is an MPI of neither Open MPI's family nor MPICH's", name)
	}
	return l, err
}

// call calls the function whose name is MPI_ and then this one.
//
//go:uintptrescapes
func (l *Library) call(function string, args ...uintptr) error {
	code, _, _ := purego.SyscallN(l.functions[function], args...)
	return l.explain(function, int32(code))
}

func (l *Library) explain(function string, code int32) error {
	if code == 0 {
		return nil
	}
	text, length := make([]byte, 1024), int32(0)
	purego.SyscallN(l.functions["Error_string"], uintptr(code), uintptr(unsafe.Pointer(&text[0])), uintptr(unsafe.Pointer(&length)))
	return fmt.Errorf("MPI_%s failed: %s", function, strings.Join(strings.Fields(string(text[:length])), " "))
}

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
