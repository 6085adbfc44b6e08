package hostmem

import (
	"unsafe"

	"golang.org/x/sys/windows"
)

func commit(size int) []byte {
	return virtualAlloc(size, windows.MEM_RESERVE|windows.MEM_COMMIT, windows.PAGE_READWRITE)
}

func reserve(size int) []byte { return virtualAlloc(size, windows.MEM_RESERVE, windows.PAGE_NOACCESS) }

func virtualAlloc(size int, kind, protection uint32) []byte {
	address, err := windows.VirtualAlloc(0, uintptr(size), kind, protection)
	if err != nil {
		return nil
	}
	return unsafe.Slice((*byte)(unsafe.Add(nil, address)), size)
}

func release(b []byte) error {
	return windows.VirtualFree(uintptr(unsafe.Pointer(&b[0])), 0, windows.MEM_RELEASE)
}
