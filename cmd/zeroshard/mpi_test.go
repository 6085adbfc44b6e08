//go:build linux && !race

package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
)

// asRank makes the test binary the command itself.
const asRank = "ZEROSHARD_TEST_AS_RANK"

func init() {
	if os.Getenv(asRank) != "" {
		main()
	}
}

// mpirun is a launch by a real launcher. Of standard error, it leaves out what that adds when a job fails.
func mpirun(launcher mpitest.Launcher) launcherRun {
	return func(t *testing.T, commands ...[]string) ending {
		t.Helper()
		args := commands[0]
		for _, command := range commands[1:] {
			args = slices.Concat(args, []string{":", "-np", "1", os.Args[0]}, command)
		}
		var stdout, stderr strings.Builder
		cmd := launcher.Command(t, 1, os.Args[0], args...)
		cmd.Env, cmd.Stdout, cmd.Stderr = append(cmd.Env, asRank+"=1"), &stdout, &stderr
		if err := cmd.Run(); err != nil {
			_, exited := errors.AsType[*exec.ExitError](err)
			require.True(t, exited, err)
			lines := slices.DeleteFunc(slices.Collect(strings.Lines(stderr.String())), func(line string) bool { return !strings.HasPrefix(line, "zeroshard:") })
			return ending{cmd.ProcessState.ExitCode(), stdout.String(), strings.Join(lines, "")}
		}
		return ending{0, stdout.String(), stderr.String()}
	}
}

func TestMPIGivesTheBitsOfRanks(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		for _, ranks := range []int{2, 3} {
			checkTuningGivesTheBitsOfRanks(t, mpirun(launcher), ranks)
			checkAttackGivesTheBitsOfRanks(t, mpirun(launcher), ranks)
		}
	})
}

func TestMPIErrorsAreToldOnce(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		checkErrorsAreToldOnce(t, mpirun(launcher))
	})
}

func TestMPIWithoutALibraryTrainsNothing(t *testing.T) {
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		t.Parallel()
		out := filepath.Join(t.TempDir(), "out")
		args := training(tiny.write(t), out, "--mpi-library", []string{filepath.Join(out, "libabsent.so")})
		e := mpirun(launcher)(t, args, args)
		assert.Equal(t, statusFailed, e.status)
		assert.Regexp(t, `^(zeroshard: cannot load MPI from .*libabsent.so: there is no such library\n){1,2}$`, e.stderr)
		assert.NoDirExists(t, out)
	})
}

func TestMPIRanksKeepWithinTheLeastBudget(t *testing.T) {
	model, data := generated(t, widerLlama), saved(t, "a.txt", prose(1, 5))
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		out := t.TempDir()
		under := func(memory string) [][]string {
			return copies(2, tuning(model, data, out, fmt.Sprint("--seq 8 --batch 1 --steps 2 --memory ", memory, "KiB")))
		}
		complaint := mpirun(launcher).fail(t, statusFailed, under("1")...)
		require.Regexp(t, leastMemory, complaint)
		mpirun(launcher).succeed(t, under(leastMemory.FindStringSubmatch(complaint)[1])...)
		run := readRun(t, out)
		assert.Positive(t, run.number("disk_written_bytes"))
		assert.LessOrEqual(t, run.number("largest_resident_bytes"), run.number("memory_budget_bytes"))
	})
}
