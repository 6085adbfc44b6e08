package system

import (
	"testing"
	"testing/fstest"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func fakeRoot(memberships, mounts string, groups map[string]string) fstest.MapFS {
	root := fstest.MapFS{"proc/self/cgroup": {Data: []byte(memberships)}, "proc/self/mountinfo": {Data: []byte(mounts)}}
	for name, text := range groups {
		root["cg/"+name] = &fstest.MapFile{Data: []byte(text + "\n")}
	}
	return root
}

func TestCgroupRoom(t *testing.T) {
	const (
		v2     = "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"
		hybrid = "31 22 0:27 / /cg/cpu rw - cgroup cgroup rw,cpu\n32 22 0:28 / /cg/memory rw - cgroup cgroup rw,memory\n" +
			"33 22 0:29 / /cg/unified rw - cgroup2 cgroup2 rw\n"
		docker = `32 22 0:28 /docker/a\040b /cg/memory ro - cgroup cgroup rw,blkio,memory` + "\n"
	)
	type files = map[string]string
	for name, c := range map[string]struct {
		root fstest.MapFS
		want int64
	}{
		"no cgroups": {fstest.MapFS{}, unlimited},
		"no limit":   {fakeRoot("0::/a\n", v2, files{"a/memory.max": "max", "a/memory.current": "5"}), unlimited},
		"page cache is room, and tmpfs is not": {fakeRoot("0::/a:b\n", v2, files{
			"a:b/memory.max": "1000", "a:b/memory.current": "900", "a:b/memory.stat": "file 700\nshmem 200\ninactive_file 400\nactive_file 100",
		}), 600},
		"a sibling fills the parent": {fakeRoot("0::/a/b/c\n", v2, files{
			"a/memory.max": "5000", "a/memory.current": "4800", "a/b/c/memory.max": "1000", "a/b/c/memory.current": "100",
		}), 200},
		"container":        {fakeRoot("0::/\n", v2, files{"memory.max": "1000", "memory.current": "1"}), 999},
		"soft limit":       {fakeRoot("0::/\n", v2, files{"memory.max": "1000", "memory.high": "800", "memory.current": "1"}), 799},
		"over the limit":   {fakeRoot("0::/\n", v2, files{"memory.max": "1000", "memory.current": "1001"}), 0},
		"outside the view": {fakeRoot("0::/../other\n", v2, files{"memory.max": "1000"}), unlimited},
		"version 1": {fakeRoot("5:cpu:/b\n4:memory:/a\n0::/\n", hybrid, files{
			"memory/memory.limit_in_bytes": "9223372036854771712", "memory/b/memory.limit_in_bytes": "1",
			"memory/a/memory.limit_in_bytes": "1000", "memory/a/memory.usage_in_bytes": "900",
			"memory/a/memory.stat": "inactive_file 1\ntotal_inactive_file 300\ntotal_active_file 50",
		}), 450},
		"version 1 under a hidden limit": {fakeRoot("4:blkio,memory:/docker/a b\n", docker, files{
			"memory/memory.limit_in_bytes": "18446744073709551615", "memory/memory.usage_in_bytes": "100",
			"memory/memory.stat": "hierarchical_memory_limit 700",
		}), 600},
	} {
		rooms, err := cgroupLimits(c.root, hierarchies, hierarchy.room)
		require.NoError(t, err, name)
		assert.Equal(t, c.want, rooms.Least(), name)
	}
	_, err := cgroupLimits(fakeRoot("0::/\n", v2, files{"memory.max": "lots"}), hierarchies, hierarchy.room)
	assert.ErrorContains(t, err, `"lots" is not a number`)
}
