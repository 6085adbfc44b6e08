// Package system asks the operating system about memory and disks, and writes large files without burdening memory.
package system

import "fmt"

// AvailableMemory returns how many more bytes this process can take without swapping or being killed: the least of
// the machine's available memory and, on Linux, the room under each cgroup limit above the process.
func AvailableMemory() (int64, error) {
	limits, err := MemoryLimits()
	return limits.Least(), err
}

// PeakResident returns the most bytes that this process has had in memory at once.
func PeakResident() (int64, error) {
	peak, err := peakResident()
	if err != nil {
		return 0, fmt.Errorf("finding the peak resident size: %w", err)
	}
	return peak, nil
}
