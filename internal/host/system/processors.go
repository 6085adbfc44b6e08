package system

import "runtime"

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
