// Package system asks the operating system about memory and disks, and writes large files without burdening memory.
package system

import (
	"errors"
	"fmt"
	"os"

	"github.com/shirou/gopsutil/v4/mem"
)

// AvailableMemory returns how many more bytes this process can take without swapping or being killed: the least of
// the machine's available memory and, on Linux, the room under each cgroup limit above the process.
func AvailableMemory() (int64, error) {
	limits, err := MemoryLimits()
	return limits.Least(), err
}

// MemoryCapacity returns the most bytes that this process could hold if nothing else ran: the machine's memory or, on
// Linux, the least cgroup limit above the process, and all the swap space.
func MemoryCapacity() (int64, error) {
	machine, machineErr := mem.VirtualMemory()
	swap, swapErr := mem.SwapMemory()
	limits, err := cgroupLimits(os.DirFS("/"), hierarchies, hierarchy.limit)
	if err := errors.Join(machineErr, swapErr, err); err != nil {
		return 0, fmt.Errorf("finding the machine's memory: %w", err)
	}
	return min(int64(machine.Total), limits.Least()) + int64(swap.Total), nil
}

// PeakResident returns the most bytes that this process has had in memory at once.
func PeakResident() (int64, error) {
	peak, err := peakResident()
	if err != nil {
		return 0, fmt.Errorf("finding the peak resident size: %w", err)
	}
	return peak, nil
}
