//go:build linux && !race

package nccl_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/comm/nccl"
	"github.com/zeroshard/zeroshard/device/cuda"
	"github.com/zeroshard/zeroshard/internal/backend/nvidia"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
	"github.com/zeroshard/zeroshard/internal/testkit/transporttest"
)

// These tests run the test binary again. This variable tells it so, and names a folder that the processes share.
const dirVariable = "ZEROSHARD_TEST_RANKS_DIR"

// pass requires that a command passes the test on each of its processes.
func pass(t *testing.T, cmd *exec.Cmd, processes int, env ...string) {
	t.Helper()
	cmd.Env = append(append(cmd.Environ(), dirVariable+"="+t.TempDir()), env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, err, "%s", output)
	require.Equal(t, processes, strings.Count(string(output), "PASS"), "%s", output)
}

func TestSuiteOverMPI(t *testing.T) {
	if os.Getenv(dirVariable) == "" {
		gputest.Device(t, 1)
		mpitest.Each(t, func(t *testing.T, launcher mpitest.Launcher) {
			pass(t, launcher.Command(t, 2, os.Args[0], "-test.run=^TestSuiteOverMPI$"), 2)
		})
		return
	}
	world, err := mpi.Join(mpi.Options{Timeout: 30 * time.Second})
	require.NoError(t, err)
	withNCCL(t, transporttest.World{Ranks: world.Size(), Run: world.Run, Dir: os.Getenv(dirVariable), Large: large}).Test(t)
	assert.NoError(t, world.Close())
}

func TestAMissingLibraryIsOneLine(t *testing.T) {
	if gputest.OnHardware() {
		t.Skip("only the stand-in's library can be taken away")
	}
	if os.Getenv(dirVariable) == "" {
		variable, standIn, _ := strings.Cut(gputest.Environment(t)[0], "=")
		dir := t.TempDir()
		require.NoError(t, os.CopyFS(dir, os.DirFS(standIn)))
		require.NoError(t, os.Remove(filepath.Join(dir, "libnccl.so.2")))
		pass(t, exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$"), 1, variable+"="+dir)
		return
	}
	if _, err := nvidia.LoadNCCL(); err == nil {
		t.Skip("the system has one")
	}
	gpu, err := cuda.Open(0)
	require.NoError(t, err)
	defer gpu.Close()
	err = nccl.Run(t.Context(), comm.Single(), gpu.Device(), func(context.Context, comm.Group) error { panic("it was called") })
	require.Error(t, err)
	assert.Regexp(t, `^.*cannot load NCCL: install it, and put its folder in LD_LIBRARY_PATH \(libnccl.so.2: .*\)$`, err.Error())
}

// withTrouble runs a test in a process whose stand-in for NCCL has some trouble on rank 1.
func withTrouble(t *testing.T, trouble string, test func(w transporttest.World)) {
	if gputest.Require(t); gputest.OnHardware() {
		t.Skip("only the stand-in can be made to fail")
	}
	if os.Getenv(dirVariable) == "" {
		pass(t, exec.Command(os.Args[0], "-test.timeout=1m", "-test.run=^"+t.Name()+"$"), 1, "STANDIN_NCCL=1 "+trouble)
		return
	}
	test(withNCCL(t, goroutines(t, 3)))
}

// exchange starts several, and returns what became of each.
func exchange(ctx context.Context, t *testing.T, w transporttest.World, transport comm.Transport) (errs []error) {
	var exchanges []*transporttest.Exchange
	for label := range 3 {
		exchanges = append(exchanges, transporttest.Start(t, transport, w.Own(transport.Rank()), label, large))
	}
	for _, started := range exchanges {
		errs = append(errs, started.Wait(ctx))
	}
	return errs
}

func TestARankThatCannotJoinFailsAll(t *testing.T) {
	withTrouble(t, "join", func(w transporttest.World) {
		err := w.Run(t.Context(), func(context.Context, comm.Group) error { panic("it was called") })
		transporttest.AssertBlames(t, err, 1, "NCCL: the stand-in refuses")
	})
}

func TestAFailureInsideNCCLEndsEveryWait(t *testing.T) {
	withTrouble(t, "fail", func(w transporttest.World) {
		w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
			for _, err := range exchange(ctx, t, w, transport) {
				transporttest.AssertBlames(t, err, 1, "NCCL: the stand-in refuses")
			}
		})
	})
}

// When the stalled rank gives up, the others' kernels end with no data. When another does, the stalled one must abort.
func TestGivingUpAbortsEveryKernel(t *testing.T) {
	withTrouble(t, "stall", func(w transporttest.World) {
		for quitter := range 2 {
			w.OnTransports(t, func(ctx context.Context, transport comm.Transport) {
				if transport.Rank() == quitter {
					var cancel func()
					ctx, cancel = context.WithTimeout(ctx, 250*time.Millisecond)
					defer cancel()
				}
				for _, err := range exchange(ctx, t, w, transport) {
					transporttest.AssertBlames(t, err, quitter, "context deadline exceeded")
				}
			})
		}
	})
}

func TestAnExchangeThatNeverEndsTimesOut(t *testing.T) {
	withTrouble(t, "stall", func(w transporttest.World) {
		nccl.SetTimeout(t, time.Second)
		err := w.Run(t.Context(), func(ctx context.Context, group comm.Group) error {
			return exchange(ctx, t, w, transporttest.TransportOf(group))[0]
		})
		assert.ErrorIs(t, err, os.ErrDeadlineExceeded)
	})
}
