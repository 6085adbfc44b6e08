package nvidia

import (
	"fmt"
	"math"
	"strings"
	"sync"
	"unsafe"
)

// A Communicator is NCCL's handle on one rank's place among all.
type Communicator uintptr

// A UniqueID is how the ranks of a communicator find each other.
type UniqueID struct{ Bytes [128]byte }

// NCCL's constants.
const (
	InProgress  = 7          // ncclInProgress
	OfBytes     = 1          // ncclUint8
	ConfigMagic = 0xcafebeef // NCCL_API_MAGIC
)

// NCCL is libnccl. Its functions return 0 for a success.
type NCCL struct {
	GetErrorString     func(result int32) string                                                               `c:"ncclGetErrorString"`
	GetLastError       func(c Communicator) string                                                             `c:"ncclGetLastError"`
	GetUniqueID        func(id *UniqueID) int32                                                                `c:"ncclGetUniqueId"`
	CommInitRankConfig func(c *Communicator, size int32, id UniqueID, rank int32, config unsafe.Pointer) int32 `c:"ncclCommInitRankConfig"`
	CommGetAsyncError  func(c Communicator, state *int32) int32                                                `c:"ncclCommGetAsyncError"`
	CommAbort          func(c Communicator) int32                                                              `c:"ncclCommAbort"`
	GroupStart         func() int32                                                                            `c:"ncclGroupStart"`
	GroupEnd           func() int32                                                                            `c:"ncclGroupEnd"`
	Send               func(src uintptr, n uint64, of, peer int32, c Communicator, s Stream) int32             `c:"ncclSend"`
	Recv               func(dst uintptr, n uint64, of, peer int32, c Communicator, s Stream) int32             `c:"ncclRecv"`
}

// LoadNCCL loads the library, once.
func LoadNCCL() (*NCCL, error) { return loadNCCL() }

var loadNCCL = sync.OnceValues(func() (*NCCL, error) {
	return Bind[NCCL]("NCCL", "install it, and put its folder in LD_LIBRARY_PATH", "libnccl.so.2")
})

// Err returns nil for a success, and for a call that goes on in the background.
func (n *NCCL) Err(result int32) error {
	if result == 0 || result == InProgress {
		return nil
	}
	text := n.GetErrorString(result)
	if detail := strings.TrimSpace(n.GetLastError(0)); detail != "" {
		text += ": " + detail
	}
	return fmt.Errorf("NCCL: %s", text)
}

// NonBlocking returns the ncclConfig_t of a communicator whose calls all return at once, which is the only kind that can
// be aborted at any time. It is laid out as in NCCL 2.14; later versions give their other fields the defaults.
func NonBlocking() unsafe.Pointer {
	type config struct {
		size           uint64
		magic, version uint32
		blocking, next int32
	}
	const undefined = math.MinInt32
	return unsafe.Pointer(&config{size: uint64(unsafe.Sizeof(config{})), magic: ConfigMagic, version: 2_14_00, next: undefined})
}
