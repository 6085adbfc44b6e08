package main

import (
	"context"
	"fmt"
	"io"
	"math"
	"reflect"
	"slices"
	"time"

	"github.com/alecthomas/kong"

	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/internal/train/launch"
)

// launchFlags are those of the commands whose ranks a launcher can spread over processes.
type launchFlags struct {
	Timeout    time.Duration `group:"Under mpirun or srun" placeholder:"TIME" default:"30m" help:"How long a rank waits for another before the job fails, such as 90s or 1h."`
	MPILibrary path          `group:"Under mpirun or srun" name:"mpi-library" placeholder:"FILE" help:"The MPI library to load. Default: the launcher's own."`
}

func (l launchFlags) check(f *faults) {
	f.That(l.Timeout >= time.Second, "--timeout", l.Timeout, "1s or more")
}

// launched runs a command line as one process of several, and reports an error if it falls to this one. misuse is what
// parsing found wrong. That is reported like any failure, since the other processes may have other arguments.
func launched(ctx context.Context, l *launch.Launcher, command *kong.Context, misuse error, stdout io.Writer, complain func(error)) error {
	if misuse != nil {
		_ = l.Run(ctx, mpi.Options{}, func(context.Context, launch.Processes) error { return misuse }, func(error) { complain(misuse) }, statusOf)
		return misuse
	}
	stdout = struct{ io.Writer }{stdout} // Open MPI shows a rank a terminal even when the job prints to a file.
	timeout, _ := flagValue(command, "timeout").(time.Duration)
	library, _ := flagValue(command, "mpi-library").(path)
	return l.Run(ctx, mpi.Options{Library: string(library), Timeout: timeout}, func(ctx context.Context, processes launch.Processes) error {
		if err := checkLaunch(ctx, processes, command); err != nil {
			return err
		}
		confine(math.MaxInt64, processes.Share.Threads)
		if processes.Share.Warning != "" {
			fmt.Fprintln(stdout, processes.Share.Warning)
		}
		return execute(ctx, processes, command, stdout)
	}, complain, statusOf)
}

var (
	// inputFlags may name other paths on other machines. What they name is compared once it has been read.
	inputFlags = []string{"model", "weights", "data", "eval-data"}
	// ownFlags may differ among processes.
	ownFlags = []string{"ranks", "memory", "device-memory", "offload-dir", "trace", "timeout", "mpi-library"}
)

// checkLaunch holds a command line against the launcher's, and against the other processes'.
func checkLaunch(ctx context.Context, processes launch.Processes, command *kong.Context) error {
	if slices.ContainsFunc(groupedFlags(command), func(flag *kong.Flag) bool { return flag.Name == "ranks" }) {
		var f faults
		given := flagValue(command, "ranks")
		ranks, _ := processes.Ranks(0)
		f.That(given == ranks, "--ranks", given, fmt.Sprintf("absent, or the %d that the launcher started", ranks))
		if err := f.Err(); err != nil {
			return usageError{err}
		}
	}
	return processes.Agree(ctx, "their arguments", "give all the same", func() ([]string, error) {
		facts := []string{"the command " + command.Command()}
		for _, flag := range command.Flags() {
			switch value := flagValue(command, flag.Name); {
			case slices.Contains(ownFlags, flag.Name):
			case value == nil || value == path(""):
				facts = append(facts, "no --"+flag.Name)
			case slices.Contains(inputFlags, flag.Name):
				facts = append(facts, "--"+flag.Name)
			default:
				facts = append(facts, fmt.Sprintf("--%s=%v", flag.Name, value))
			}
		}
		return facts, nil
	})
}

// flagValue returns nil for a flag that the command lacks, or that has no value.
func flagValue(command *kong.Context, name string) any {
	for _, flag := range command.Flags() {
		if value := reflect.Indirect(flag.Target); flag.Name == name && value.IsValid() {
			return value.Interface()
		}
	}
	return nil
}
