//go:build unix && !race

package mpi_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
)

func TestJoinsByPMIxAlone(t *testing.T) {
	if !isRank() {
		pass(t, mpitest.OpenMPI, 2)
		return
	}
	require.NoError(t, os.Unsetenv("OMPI_COMM_WORLD_SIZE"))
	world, _ := join(t)
	assert.Equal(t, 2, world.Size())
	assert.Empty(t, os.Getenv("PMIX_RANK"), "or a child would take itself for a rank")
	assert.NoError(t, world.Close())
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
	t.Run("a launcher that gives only a rank", func(t *testing.T) {
		alone(t, "cannot load MPI from libnone.so: .*", "PMIX_RANK=0", "LIBRARY=libnone.so")
		mpitest.MPICH.Need(t)
		alone(t, "a PMIx launcher .* started 4 or more processes, but MPICH counts 1: .*", "PMIX_RANK=3", "LIBRARY="+mpitest.MPICH.Library)
		alone(t, "PALS .* started 2 or more processes, but MPICH counts 1: .*", "PALS_RANKID=0", "PALS_LOCAL_SIZE=2")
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
			output, err := launch(t, launcher, 2, "TIMEOUT=500ms")
			refused(t, "not every rank started MPI within 500ms", output, err)
		})
	})
}
