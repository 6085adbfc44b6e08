package system

import (
	"path/filepath"
	"unsafe"

	"golang.org/x/sys/windows"
)

// memoryCounters is PROCESS_MEMORY_COUNTERS.
type memoryCounters struct {
	size, _        uint32
	peakWorkingSet uintptr
	_              [7]uintptr
}

var getProcessMemoryInfo = windows.NewLazySystemDLL("kernel32.dll").NewProc("K32GetProcessMemoryInfo")

func peakResident() (int64, error) {
	counters := memoryCounters{size: uint32(unsafe.Sizeof(memoryCounters{}))}
	if ok, _, err := getProcessMemoryInfo.Call(uintptr(windows.CurrentProcess()), uintptr(unsafe.Pointer(&counters)), uintptr(counters.size)); ok == 0 {
		return 0, err
	}
	return int64(counters.peakWorkingSet), nil
}

func volumeOf(dir string) (volume, error) {
	name, err := windows.UTF16PtrFromString(filepath.Clean(dir) + `\`) // A network share needs the backslash.
	if err != nil {
		return volume{}, err
	}
	var free uint64
	err = windows.GetDiskFreeSpaceEx(name, &free, nil, nil)
	whole, _ := filepath.Abs(dir)
	return volume{name: filepath.VolumeName(whole), free: int64(free)}, err
}
