package system

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"path"
	"slices"
	"strconv"
	"strings"
)

const unlimited = math.MaxInt64

// A hierarchy is one version of cgroups, told by where it keeps its figures.
type hierarchy struct {
	fileSystem string
	controller string   // in /proc/self/cgroup and among the mount's options; version 2 names none
	limits     []string // files
	usage      string   // a file
	cached     []string // keys of memory.stat: page cache that can be reclaimed, which that of tmpfs cannot
}

var hierarchies = []hierarchy{
	{"cgroup", "memory", []string{"memory.limit_in_bytes"}, "memory.usage_in_bytes", []string{"total_active_file", "total_inactive_file"}},
	// Above memory.high a process is not killed, but slowed to a crawl.
	{"cgroup2", "", []string{"memory.max", "memory.high"}, "memory.current", []string{"active_file", "inactive_file"}},
}

func (h hierarchy) limit(t *tree, dir string) int64 {
	// Version 1 also tells of the limits of ancestors that a container cannot see.
	limit := t.number(field(t.text(path.Join(dir, "memory.stat")), "hierarchical_memory_limit"), unlimited)
	for _, name := range h.limits {
		limit = min(limit, t.number(t.text(path.Join(dir, name)), unlimited))
	}
	return limit
}

func (h hierarchy) room(t *tree, dir string) int64 {
	limit := h.limit(t, dir)
	if limit == unlimited {
		return unlimited
	}
	stat := t.text(path.Join(dir, "memory.stat"))
	used := t.number(t.text(path.Join(dir, h.usage)), 0)
	for _, key := range h.cached {
		used -= t.number(field(stat, key), 0)
	}
	return max(limit-max(used, 0), 0)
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

var unescapeMount = strings.NewReplacer(`\040`, " ", `\011`, "\t", `\012`, "\n", `\134`, `\`)

// groups returns the folders of the process's cgroup and of each ancestor that is mounted. proc(5) has the formats.
func (h hierarchy) groups(memberships, mounts string) (dirs []string) {
	var own string
	for line := range strings.Lines(memberships) {
		if f := strings.SplitN(strings.TrimSuffix(line, "\n"), ":", 3); len(f) == 3 && listed(f[1], h.controller) {
			own = f[2]
		}
	}
	for line := range strings.Lines(mounts) {
		left, right, _ := strings.Cut(line, " - ")
		place, kind := strings.Fields(left), strings.Fields(right)
		if len(place) < 5 || len(kind) < 3 || kind[0] != h.fileSystem || h.controller != "" && !listed(kind[2], h.controller) {
			continue
		}
		// A container's mount may show only a subtree, and a process may lie outside it.
		subtree, dir := unescapeMount.Replace(place[3]), unescapeMount.Replace(place[4])
		below, inside := strings.CutPrefix(own+"/", strings.TrimSuffix(subtree, "/")+"/")
		if own == "" || !inside || strings.HasPrefix(below, "../") {
			continue
		}
		for name := range strings.SplitSeq(below, "/") { // The last is empty.
			dirs = append(dirs, strings.TrimPrefix(dir, "/"))
			dir = path.Join(dir, name)
		}
	}
	return dirs
}

func listed(list, item string) bool { return slices.Contains(strings.Split(list, ","), item) }

// field returns the word after a key that begins a line, or "" if there is none.
func field(text, key string) string {
	for line := range strings.Lines(text) {
		if words := strings.Fields(line); len(words) >= 2 && words[0] == key {
			return words[1]
		}
	}
	return ""
}

// A tree reads the kernel's files, and keeps the first error.
type tree struct {
	root fs.FS
	err  error
}

// text returns "" for a file that is absent or hidden from this user.
func (t *tree) text(name string) string {
	data, err := fs.ReadFile(t.root, name)
	if t.err == nil && !errors.Is(err, fs.ErrNotExist) && !errors.Is(err, fs.ErrPermission) {
		t.err = err
	}
	return string(data)
}

func (t *tree) number(text string, otherwise int64) int64 {
	if text = strings.TrimSpace(text); text == "" || text == "max" {
		return otherwise
	}
	n, err := strconv.ParseUint(text, 10, 64)
	if t.err == nil && err != nil {
		t.err = fmt.Errorf("%.40q is not a number", text)
	}
	return int64(min(n, unlimited))
}
