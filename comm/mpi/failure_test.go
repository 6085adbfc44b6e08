//go:build unix && !race

package mpi_test

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
	"github.com/zeroshard/zeroshard/internal/testkit/transporttest"
)

// Rank 1 of 3 falls silent. The others say so and exit, and no process is left.
func TestSilence(t *testing.T) {
	if isRank() {
		fallSilent(t, os.Getenv("HOW"))
	}
	mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
		for how, where := range map[string]string{
			"stuck": "in Sum of 0 values", "heard of through the context": "in Sum of 0 values",
			"stopped": "", "late": "at the end of Run", "never closes": "in Close", "killed": "",
		} {
			t.Run(how, func(t *testing.T) {
				t.Parallel()
				output, err := launch(t, launcher, 3, "HOW="+how)
				assert.Error(t, err, output)
				if how != "killed" { // at which launchers kill the rest
					assert.Len(t, reported(output, `rank 1: it did not answer within 1s.*`+where), 2, output)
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
	world, suite := join(t)
	world.SetTimeout(time.Second) // starting may take longer
	rank, forEver := world.Rank(), func() { time.Sleep(time.Hour) }
	report(t, fmt.Sprint("process ", os.Getpid()))
	suite.Meet(t, "joined", rank)

	body := func(ctx context.Context, group comm.Group) error {
		switch {
		case how == "never closes" || how == "late" && rank != 1:
			return nil
		case rank != 1 && how == "stopped":
			suite.Await(t, "stopping", 1)
			return transporttest.Start(t, transporttest.TransportOf(group), device.CPU(), 0, suite.Large).Wait(ctx)
		case rank != 1 && how == "heard of through the context":
			assert.Error(t, group.Sum(ctx, nil))
			return []error{0: ctx.Err(), 2: context.Cause(ctx)}[rank]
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

// Hydra plays the part of srun, whose ranks speak the same protocol.
func TestSilenceUnderSrun(t *testing.T) {
	if !isRank() {
		output, err := launch(t, mpitest.MPICH, 2, "SLURM_STEP_NUM_TASKS=2")
		assert.Error(t, err, output)
		assert.Len(t, reported(output, "rank 1: it did not answer .*"), 1, output)
		assert.Empty(t, reported(output, "Fail returned"), output)
		return
	}
	t.Setenv("MPI_LOCALNRANKS", "")
	world, _ := join(t)
	if world.Rank() == 1 {
		time.Sleep(time.Hour)
	}
	world.SetTimeout(time.Second)
	report(t, world.Run(t.Context(), func(ctx context.Context, group comm.Group) error { return group.Sum(ctx, nil) }))
	world.SetTimeout(time.Minute)
	world.Fail(1)
	report(t, "Fail returned")
	os.Exit(1)
}

// The launcher's status is the ranks', and what they printed is there, even after it has passed on a signal.
func TestFail(t *testing.T) {
	if !isRank() {
		mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
			t.Parallel()
			cmd, dir := command(t, launcher, 2)
			var output strings.Builder
			cmd.Stdout, cmd.Stderr = &output, &output
			require.NoError(t, cmd.Start())
			for rank := range 2 {
				assert.Eventually(t, func() bool { return exists(filepath.Join(dir, strconv.Itoa(rank))) }, time.Minute, 5*time.Millisecond)
			}
			assert.NoError(t, cmd.Process.Signal(syscall.SIGUSR1))
			assert.EqualError(t, cmd.Wait(), "exit status 7", output.String())
			assert.Len(t, reported(output.String(), "user defined signal 1"), 2, output.String())
		})
		return
	}
	warning := make(chan os.Signal, 1)
	signal.Notify(warning, syscall.SIGUSR1)
	world, suite := join(t)
	assert.NoError(t, os.WriteFile(filepath.Join(suite.Dir, strconv.Itoa(world.Rank())), nil, 0o600))
	report(t, <-warning)
	world.Fail(7)
	os.Exit(7)
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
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
	world, suite := join(t)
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
