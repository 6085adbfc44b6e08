package nvidia

import (
	"fmt"
	"sync"
	"unsafe"
)

type (
	// A Context is a process's state on one GPU.
	Context uintptr
	// A Stream is a queue of work.
	Stream uintptr
	// An Event marks a place in a stream.
	Event uintptr
	// A Module is loaded code.
	Module uintptr
	// A Function is a kernel in a module.
	Function uintptr
)

// An Address is one in a GPU's memory.
type Address uint64

// AddressOf returns where a slice of a GPU's memory starts.
func AddressOf(b []byte) Address { return Address(uintptr(unsafe.Pointer(unsafe.SliceData(b)))) }

// Slice stands for n bytes of a GPU's memory. The host must not look inside.
func (a Address) Slice(n int) []byte { return unsafe.Slice(*(**byte)(unsafe.Pointer(&a)), n) }

// The driver's constants.
const (
	OutOfMemory Result = 2   // CUDA_ERROR_OUT_OF_MEMORY
	NoDevice    Result = 100 // CUDA_ERROR_NO_DEVICE

	CapabilityMajor = 75 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR
	CapabilityMinor = 76 // CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR

	StreamNonBlocking = 1 // CU_STREAM_NON_BLOCKING
	EventSleeps       = 1 // CU_EVENT_BLOCKING_SYNC
	EventUntimed      = 2 // CU_EVENT_DISABLE_TIMING
	ForAllContexts    = 1 // CU_MEMHOSTREGISTER_PORTABLE
)

// Driver is libcuda. Its functions from MemGetInfo on need a context that is current on the calling thread.
type Driver struct {
	Init               func(flags uint32) Result                          `c:"cuInit"`
	DriverGetVersion   func(version *int32) Result                        `c:"cuDriverGetVersion"`
	GetErrorString     func(r Result, text **byte) Result                 `c:"cuGetErrorString"`
	DeviceGetCount     func(count *int32) Result                          `c:"cuDeviceGetCount"`
	DeviceGet          func(device *int32, ordinal int32) Result          `c:"cuDeviceGet"`
	DeviceGetName      func(name *byte, room, device int32) Result        `c:"cuDeviceGetName"`
	DeviceGetUUID      func(uuid *[16]byte, device int32) Result          `c:"cuDeviceGetUuid_v2"`
	DeviceGetAttribute func(value *int32, attribute, device int32) Result `c:"cuDeviceGetAttribute"`
	PrimaryCtxRetain   func(c *Context, device int32) Result              `c:"cuDevicePrimaryCtxRetain"`
	PrimaryCtxRelease  func(device int32) Result                          `c:"cuDevicePrimaryCtxRelease_v2"`
	CtxPushCurrent     func(c Context) Result                             `c:"cuCtxPushCurrent_v2"`
	CtxPopCurrent      func(c *Context) Result                            `c:"cuCtxPopCurrent_v2"`

	MemGetInfo        func(free, total *uint64) Result                          `c:"cuMemGetInfo_v2"`
	MemAlloc          func(at *Address, n uint64) Result                        `c:"cuMemAlloc_v2"`
	MemFree           func(at Address) Result                                   `c:"cuMemFree_v2"`
	MemHostRegister   func(at *byte, n uint64, flags uint32) Result             `c:"cuMemHostRegister_v2"`
	MemHostUnregister func(at *byte) Result                                     `c:"cuMemHostUnregister"`
	MemcpyHtoDAsync   func(dst Address, src *byte, n uint64, s Stream) Result   `c:"cuMemcpyHtoDAsync_v2"`
	MemcpyDtoHAsync   func(dst *byte, src Address, n uint64, s Stream) Result   `c:"cuMemcpyDtoHAsync_v2"`
	MemcpyDtoDAsync   func(dst, src Address, n uint64, s Stream) Result         `c:"cuMemcpyDtoDAsync_v2"`
	MemsetD8Async     func(dst Address, value uint8, n uint64, s Stream) Result `c:"cuMemsetD8Async"`

	StreamCreate      func(s *Stream, flags uint32) Result         `c:"cuStreamCreate"`
	StreamDestroy     func(s Stream) Result                        `c:"cuStreamDestroy_v2"`
	StreamWaitEvent   func(s Stream, e Event, flags uint32) Result `c:"cuStreamWaitEvent"`
	StreamSynchronize func(s Stream) Result                        `c:"cuStreamSynchronize"`
	EventCreate       func(e *Event, flags uint32) Result          `c:"cuEventCreate"`
	EventDestroy      func(e Event) Result                         `c:"cuEventDestroy_v2"`
	EventRecord       func(e Event, s Stream) Result               `c:"cuEventRecord"`
	EventSynchronize  func(e Event) Result                         `c:"cuEventSynchronize"`

	ModuleLoadData    func(m *Module, image *byte) Result                                                                                      `c:"cuModuleLoadData"`
	ModuleUnload      func(m Module) Result                                                                                                    `c:"cuModuleUnload"`
	ModuleGetFunction func(f *Function, m Module, name string) Result                                                                          `c:"cuModuleGetFunction"`
	LaunchKernel      func(f Function, gridX, gridY, gridZ, blockX, blockY, blockZ, sharedBytes uint32, s Stream, params, extra **byte) Result `c:"cuLaunchKernel"`
}

// LoadDriver loads the driver, once. It is not yet initialised.
func LoadDriver() (*Driver, error) { return loadDriver() }

var loadDriver = sync.OnceValues(func() (*Driver, error) {
	return Bind[Driver]("NVIDIA's driver", "install it, or in a container, give that the GPUs", "libcuda.so.1")
})

// A Result is what a function of the driver returns.
type Result int32

// Err returns nil for a success.
func (r Result) Err() error {
	if r == 0 {
		return nil
	}
	return r
}

func (r Result) Error() string {
	var text *byte
	if driver, err := LoadDriver(); err != nil || driver.GetErrorString(r, &text) != 0 {
		return fmt.Sprint("CUDA error ", int32(r))
	}
	return fmt.Sprintf("%s (CUDA error %d)", String(text), int32(r))
}

// String copies a string of C's.
func String(text *byte) string {
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(text), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(text, n))
}
