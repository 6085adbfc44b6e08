//go:build unix && !race

package mpi_test

import (
	"context"
	"errors"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"strings"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
	"github.com/zeroshard/zeroshard/internal/testkit/transporttest"
)

func TestSuite(t *testing.T) {
	if !isRank() {
		mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
			t.Run("2", func(t *testing.T) { pass(t, launcher, 2) })
			t.Run("3 with small limits", func(t *testing.T) { pass(t, launcher, 3, "SHRINK=1") })
			t.Run("3 over TCP", func(t *testing.T) { pass(t, launcher.OverTCP(), 3, "GOMAXPROCS=1") })
		})
		return
	}
	if os.Getenv("SHRINK") != "" {
		mpi.Shrink()
	}
	early := make(chan os.Signal, 1)
	signal.Notify(early, syscall.SIGTERM)
	assert.True(t, mpi.Launched())
	world, suite := join(t)
	if os.Getenv("MPIR_CVAR_NOLOCAL") == "" {
		assert.Equal(t, []int{0, 1, 2}[:world.Size()], world.LocalRanks())
	}
	assert.Contains(t, world.LocalRanks(), world.Rank())
	_, err := mpi.Join(mpi.Options{})
	assert.ErrorContains(t, err, "only once")

	suite.Test(t)
	t.Run("LateStart", func(t *testing.T) { testLateStart(t, suite) })
	t.Run("LongError", func(t *testing.T) { testLongError(t, world) })
	t.Run("Preemption", func(t *testing.T) { testPreemption(t, suite) })
	t.Run("BehindCompute", func(t *testing.T) { testBehindCompute(t, suite) })
	t.Run("Child", testChild)
	t.Run("Signals", func(t *testing.T) { testSignals(t, early) })
	t.Run("Close", func(t *testing.T) { testClose(t, world, suite) })
	t.Run("SignalsAfterClose", func(t *testing.T) { testSignals(t, early) })
}

// An exchange that a rank started before it closed completes, even for those that start it later.
func testLateStart(t *testing.T, suite transporttest.World) {
	suite.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		if transport.Rank() != 1 {
			suite.Await(t, "closed", 1)
		}
		started := transporttest.Start(t, transport, device.CPU(), 0, suite.Large)
		if transport.Rank() == 1 {
			transport.Close(errors.New("gone"))
			suite.Mark(t, "closed", 1)
		}
		assert.NoError(t, started.Wait(ctx))
	})
}

func testLongError(t *testing.T, world *mpi.World) {
	err := world.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
		if group.Rank() == 1 {
			return errors.New(strings.Repeat("é", 1<<20))
		}
		return group.Sum(ctx, nil)
	})
	transporttest.AssertBlames(t, err, 1, strings.Repeat("é", 2000))
	assert.Equal(t, world.Rank() != 1, strings.HasSuffix(err.Error(), "é..."))
}

// The collector can stop a loop that calls nothing only by a signal.
func testPreemption(t *testing.T, suite transporttest.World) {
	suite.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		var stop atomic.Bool
		defer stop.Store(true)
		go spin(&stop)
		for label := range 3 {
			started := transporttest.Start(t, transport, device.CPU(), label, 5000)
			runtime.GC()
			assert.NoError(t, started.Wait(ctx))
		}
	})
}

// Rank 1's exchange ends while the others have not waited for theirs, and keep every thread that Go has busy.
func testBehindCompute(t *testing.T, suite transporttest.World) {
	suite.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
		var stop atomic.Bool
		if transport.Rank() != 1 {
			for range runtime.GOMAXPROCS(0) {
				go spin(&stop)
			}
		}
		started := transporttest.Start(t, transport, device.CPU(), 0, suite.Large)
		if transport.Rank() != 1 {
			suite.Await(t, "collected", 1)
		}
		stop.Store(true)
		assert.NoError(t, started.Wait(ctx))
		suite.Mark(t, "collected", transport.Rank())
	})
}

func spin(stop *atomic.Bool) {
	for !stop.Load() { //nolint:revive // it spins on purpose
	}
}

func testChild(t *testing.T) {
	child := exec.Command(os.Args[0], "-test.run=^TestAlone$")
	output, err := child.CombinedOutput()
	assert.NoError(t, err, "%s", output)
	assert.True(t, mpi.Launched())
}

func testSignals(t *testing.T, early chan os.Signal) {
	var nowhere *int
	assert.PanicsWithError(t, "runtime error: invalid memory address or nil pointer dereference", func() { *nowhere++ })

	caught := make(chan os.Signal, 1)
	defer signal.Stop(caught)
	for _, sent := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGUSR1, syscall.SIGUSR2} {
		signal.Notify(caught, sent)
		assert.NoError(t, syscall.Kill(os.Getpid(), sent))
		assert.Equal(t, sent, <-caught)
	}
	assert.Equal(t, syscall.SIGTERM, <-early)
}

// Rank 1 closes while the others still mean to run, and waits for them.
func testClose(t *testing.T, world *mpi.World, suite transporttest.World) {
	var kept comm.Group
	sum := func(ctx context.Context, group comm.Group) error {
		kept = group
		return group.Sum(ctx, nil)
	}
	assert.NoError(t, world.Run(t.Context(), sum))
	assert.ErrorContains(t, kept.Sum(t.Context(), nil), "left the group")
	if world.Rank() != 1 {
		for range 2 {
			transporttest.AssertBlames(t, world.Run(t.Context(), sum), 1, "left the group")
		}
		suite.Mark(t, "closing", world.Rank())
	}
	assert.NoError(t, world.Close())
	assert.FileExists(t, suite.Flag(t, "closing", 0))
	assert.NoError(t, world.Close())
	assert.EqualError(t, world.Run(t.Context(), sum), "the world is closed")
	assert.ErrorContains(t, kept.Sum(t.Context(), nil), "the world is closed")
}
