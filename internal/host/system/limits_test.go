package system

import (
	"os"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func TestCgroupQuotas(t *testing.T) {
	const v1, v2 = "31 22 0:27 / /cg rw - cgroup cgroup rw,cpu,cpuacct\n", "30 22 0:26 / /cg rw - cgroup2 cgroup2 rw\n"
	for mounts, files := range map[string]map[string]string{
		v1: {"a/cpu.cfs_quota_us": "250000", "a/cpu.cfs_period_us": "100000", "a/b/cpu.cfs_quota_us": "-1", "a/b/cpu.cfs_period_us": "100000"},
		v2: {"a/cpu.max": "125000 50000", "a/b/cpu.max": "max 100000"},
	} {
		limits, err := cgroupLimits(fakeRoot("3:cpu,cpuacct:/a/b\n0::/a/b\n", mounts, files), timeHierarchies, hierarchy.quota)
		require.NoError(t, err)
		assert.Len(t, limits, 1)
		assert.EqualValues(t, 2500, limits.Least())
	}
}

func TestProcessorsAreThoseThatGoCounts(t *testing.T) {
	assert.Len(t, Processors(os.Getpid()), runtime.NumCPU())
}
