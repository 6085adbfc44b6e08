package system

import (
	"fmt"
	"io/fs"
	"os"
	"path"
	"strings"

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

// Between them, the files of each hold a quota and then its period.
var timeHierarchies = []hierarchy{
	{fileSystem: "cgroup", controller: "cpu", limits: []string{"cpu.cfs_quota_us", "cpu.cfs_period_us"}},
	{fileSystem: "cgroup2", limits: []string{"cpu.max"}},
}

func (h hierarchy) quota(t *tree, dir string) int64 {
	var words []string
	for _, name := range h.limits {
		words = append(words, strings.Fields(t.text(path.Join(dir, name)))...)
	}
	if len(words) != 2 || words[0] == "max" || words[0] == "-1" {
		return unlimited
	}
	return 1000 * t.number(words[0], 0) / max(t.number(words[1], 0), 1)
}

// cgroupLimits measures this process's cgroups and their ancestors. A system without their files has no limit.
func cgroupLimits(root fs.FS, versions []hierarchy, measure func(hierarchy, *tree, string) int64) (Limits, error) {
	t, limits := tree{root: root}, Limits{}
	for _, h := range versions {
		for _, dir := range h.groups(t.text("proc/self/cgroup"), t.text("proc/self/mountinfo")) {
			if limit := measure(h, &t, dir); limit != unlimited {
				// The path alone would not do: each container sees its own cgroup at the same one.
				limits[fmt.Sprint(dir, inode(root, dir))] = limit
			}
		}
	}
	return limits, t.err
}

// Least returns the limit that binds first.
func (l Limits) Least() int64 {
	least := int64(unlimited)
	for _, limit := range l {
		least = min(least, limit)
	}
	return least
}
