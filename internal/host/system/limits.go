// Package system asks the operating system about memory and disks, and writes large files without burdening memory.
package system

import (
	"errors"
	"fmt"
	"os"
	"runtime"

	"github.com/shirou/gopsutil/v4/mem"
)

// Limits are those that bind this process. Processes of one machine that are under the same limit have the same name for it.
type Limits map[string]int64

// MemoryLimits returns how many more bytes can be taken of the machine's memory and, on Linux, under each cgroup above the process.
func MemoryLimits() (Limits, error) {
	machine, err := mem.VirtualMemory()
	if err != nil {
		return nil, fmt.Errorf("finding the available memory: %w", err)
	}
	limits, err := cgroupLimits(os.DirFS("/"), hierarchies, hierarchy.room)
	if err != nil {
		return nil, fmt.Errorf("finding the cgroup's memory limit: %w", err)
	}
	limits["machine"] = int64(machine.Available)
	return limits, nil
}

// TimeLimits returns the quota of each cgroup above the process that has one, in thousandths of a processor.
func TimeLimits() (Limits, error) {
	limits, err := cgroupLimits(os.DirFS("/"), timeHierarchies, hierarchy.quota)
	if err != nil {
		return nil, fmt.Errorf("finding the cgroup's processor quota: %w", err)
	}
	return limits, nil
}

// Least returns the limit that binds first.
func (l Limits) Least() int64 {
	least := int64(unlimited)
	for _, limit := range l {
		least = min(least, limit)
	}
	return least
}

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

// Processors returns the numbers of those that a process may run on. Only on Linux is that ever fewer than all.
func Processors(pid int) []int {
	if processors := bound(pid); processors != nil {
		return processors
	}
	all := make([]int, runtime.NumCPU())
	for i := range all {
		all[i] = i
	}
	return all
}
