package launch

import (
	"context"
	"fmt"
	"math"
	"os"
	"slices"
	"strconv"

	"github.com/zeroshard/zeroshard/internal/host/system"
)

// A Share is what one process may take of a machine that it has in common with others of its job.
type Share struct {
	Threads int
	Memory  int64 // of what was available when the job began
	Library int64 // the resident bytes to allow for MPI itself
	// Warning, unless it is empty, says that the launcher has kept the job from most of the machine.
	Warning string
}

// A claim is what a process could use if it had the machine to itself.
type claim struct {
	Processors []int         // that it is bound to
	Time       system.Limits // in thousandths of a processor
	Memory     system.Limits
}

func (p Processes) share(ctx context.Context) (s Share, err error) {
	mine := claim{Processors: system.Processors(os.Getpid())}
	if mine.Time, err = system.TimeLimits(); err != nil {
		return s, err
	}
	if mine.Memory, err = system.MemoryLimits(); err != nil {
		return s, err
	}
	host, err := GatherHost(ctx, p, "the sharing of machines", mine)
	if err != nil {
		return s, err
	}
	s = divide(mine, host, len(system.Processors(os.Getppid())))
	if threads, _ := strconv.Atoi(os.Getenv("GOMAXPROCS")); threads > 0 {
		s.Threads = threads
	}
	return s, nil
}

// divide shares each processor and each limit among the claims that have it, and so does not divide what the launcher
// has divided already. The launcher itself may use so many processors.
func divide(mine claim, host []claim, offered int) Share {
	users, timeUsers, memoryUsers := map[int]int{}, map[string]int64{}, map[string]int64{}
	for _, c := range host {
		for _, processor := range c.Processors {
			users[processor]++
		}
		for name := range c.Time {
			timeUsers[name]++
		}
		for name := range c.Memory {
			memoryUsers[name]++
		}
	}
	processors := 1e-6 // so that three thirds make one
	for _, processor := range mine.Processors {
		processors += 1 / float64(users[processor])
	}
	s := Share{Threads: int(max(1, min(int64(processors), least(mine.Time, timeUsers)/1000))), Memory: least(mine.Memory, memoryUsers)}
	if 2*len(users) < offered {
		s.Warning = fmt.Sprintf("Warning: the ranks on this machine are bound to %d of its %d processors. "+
			"To use them all, give mpirun --bind-to none, or srun --cpus-per-task.", len(users), offered)
	}
	return s
}

// least returns the smallest of a process's equal parts of its limits.
func least(limits system.Limits, users map[string]int64) int64 {
	parts := []int64{math.MaxInt64}
	for name, limit := range limits {
		parts = append(parts, limit/users[name])
	}
	return slices.Min(parts)
}
