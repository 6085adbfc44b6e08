// Package libmpi calls an MPI library that it loads at run time.
//
// MPI fixes the names of its functions, but not the types of its handles nor the values of its constants. Nearly every
// library follows one of two families in those. All calls on a [Library] must come from one locked thread.
package libmpi

import (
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
