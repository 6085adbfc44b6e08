//go:build unix && !race

package mpi_test

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/mpitest"
	"github.com/zeroshard/zeroshard/internal/transporttest"
)

// Rank 1 of 3 falls silent. The others say so and exit, and no process is left.
func TestSilence(t *testing.T) {
	if isRank() {
		fallSilent(t, os.Getenv("HOW"))
	}
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		for how, where := range map[string]string{
			"stuck": "in Sum of 0 values", "stopped": "", "late": "at the end of Run", "never closes": "in Close", "killed": "",
		} {
			t.Run(how, func(t *testing.T) {
				t.Parallel()
				output, err := launch(t, launcher, 3, "HOW="+how)
				assert.Error(t, err, output)
				if how != "killed" { // at which launchers kill the rest
					assert.Len(t, reported(output, `rank 1: it did not answer within 300ms.*`+where), 2, output)
				}
				processes := reported(output, `process (\d+)`)
				require.Len(t, processes, 3, output)
				for _, process := range processes {
					assert.Eventually(t, func() bool { return !isAlive(process[1]) }, 10*time.Second, 10*time.Millisecond)
				}
			})
		}
	})
}

func fallSilent(t *testing.T, how string) {
	world, suite := join(t, mpi.Options{})
	world.SetTimeout(300 * time.Millisecond) // starting may take longer
	rank, forEver := world.Rank(), func() { time.Sleep(time.Hour) }
	report(t, fmt.Sprint("process ", os.Getpid()))
	suite.Meet(t, "joined", rank)

	body := func(ctx context.Context, group comm.Group) error {
		switch {
		case how == "never closes" || how == "late" && rank != 1:
			return nil
		case rank != 1 && how == "stopped":
			suite.Await(t, "stopping", 1)
			return transporttest.Post(t, transporttest.TransportOf(group), device.CPU(), 0, transporttest.Large).Collect(ctx)
		case rank != 1:
			return group.Sum(ctx, nil)
		case how == "stopped":
			suite.Mark(t, "stopping", 1)
			assert.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGSTOP))
		case how == "killed":
			assert.NoError(t, syscall.Kill(os.Getpid(), syscall.SIGKILL))
		}
		forEver()
		return nil
	}
	if how == "never closes" && rank == 1 {
		forEver()
	}
	var err error
	if how == "never closes" {
		err = world.Close()
	} else {
		err = world.Run(t.Context(), body)
		assert.ErrorIs(t, world.Run(t.Context(), body), os.ErrDeadlineExceeded)
		assert.NoError(t, world.Close())
	}
	assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	transporttest.AssertBlames(t, err, 1, "did not answer")
	report(t, err)
	suite.Mark(t, "reported", rank)
	suite.Await(t, "reported", 2-rank)
	os.Exit(1)
}

// isAlive does not count a process that has ended, and waits only to be reaped.
func isAlive(pid string) bool {
	id, _ := strconv.Atoi(pid)
	status, _ := os.ReadFile(filepath.Join("/proc", pid, "status"))
	return syscall.Kill(id, 0) == nil && !strings.Contains(string(status), "zombie")
}

// A receive that MPI refuses comes back as an error, and does not abort the job.
func TestUnequalLengths(t *testing.T) {
	if !isRank() {
		mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
			output, err := launch(t, launcher, 2)
			assert.Error(t, err, output)
			assert.Len(t, reported(output, `rank 1: rank 0 could not exchange a message with it: .*(?i:truncat).*`), 2, output)
		})
		return
	}
	world, suite := join(t, mpi.Options{})
	report(t, world.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		send, recv := make([]device.Buffer, 2), make([]device.Buffer, 2)
		send[0] = device.Bytes(make([]byte, 8*group.Rank()))
		if err := transporttest.TransportOf(group).AllToAll(send, recv)(ctx); err != nil {
			return err
		}
		return group.Sum(ctx, nil)
	}))
	suite.Meet(t, "reported", world.Rank())
	os.Exit(1)
}

func TestJoinRefuses(t *testing.T) {
	if isRank() {
		timeout, _ := time.ParseDuration(os.Getenv("TIMEOUT"))
		if timeout > 0 && os.Getenv("OMPI_COMM_WORLD_RANK")+os.Getenv("PMI_RANK") == "1" {
			time.Sleep(time.Hour)
		}
		_, err := mpi.Join(mpi.Options{Library: os.Getenv("LIBRARY"), Timeout: timeout})
		report(t, err)
		os.Exit(1)
	}
	refused := func(t *testing.T, message, output string, err error) {
		t.Helper()
		assert.Error(t, err, output)
		assert.NotEmpty(t, reported(output, message), output)
	}
	// alone runs one process, with no launcher but what the environment claims.
	alone := func(t *testing.T, message string, env ...string) {
		t.Helper()
		cmd := exec.CommandContext(t.Context(), os.Args[0], "-test.run=^TestJoinRefuses$")
		cmd.Env = append(append(os.Environ(), dirVariable+"="+t.TempDir(), "UCX_TLS=self,sm"), env...)
		output, err := cmd.CombinedOutput()
		refused(t, message, string(output), err)
	}

	t.Run("no library", func(t *testing.T) {
		alone(t, "cannot load MPI from libnone.so: there is no such library", "PMI_SIZE=2", "LIBRARY=libnone.so")
	})
	t.Run("a chosen library that is damaged", func(t *testing.T) {
		dir := t.TempDir()
		for _, name := range []string{"libmpi.so.40", "libmpi.40.dylib"} {
			require.NoError(t, os.WriteFile(filepath.Join(dir, name), []byte("text"), 0o600))
		}
		alone(t, "cannot load MPI from "+dir+".*", "SLURM_STEP_NUM_TASKS=2", "LD_LIBRARY_PATH="+dir)
	})
	t.Run("not MPI", func(t *testing.T) {
		mpitest.MPICH.Need(t) // and so it is Debian
		alone(t, "libm.so.6 lacks MPI_Init_thread: .*", "LIBRARY=libm.so.6")
	})
	t.Run("srun without PMI", func(t *testing.T) {
		mpitest.MPICH.Need(t)
		alone(t, "srun started 2 processes, but MPICH counts 1: .*", "SLURM_STEP_NUM_TASKS=2")
	})
	t.Run("a rank's child", func(t *testing.T) {
		mpitest.MPICH.Need(t)
		alone(t, "this process has a rank's environment but not its connection .*", "MPI_LOCALNRANKS=2", "PMI_SIZE=2", "PMI_FD=99")
	})
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		t.Run("wrong family", func(t *testing.T) {
			other := map[string]mpitest.Launcher{"openmpi": mpitest.MPICH, "mpich": mpitest.OpenMPI}[launcher.Name]
			other.Need(t)
			output, err := launch(t, launcher, 2, "LIBRARY="+other.Library)
			refused(t, ".*'s mpirun started this process, but the MPI library is of .*", output, err)
		})
		t.Run("a rank never joins", func(t *testing.T) {
			output, err := launch(t, launcher, 2, "TIMEOUT=1s")
			refused(t, "not every rank started MPI within 1s", output, err)
		})
	})
}
