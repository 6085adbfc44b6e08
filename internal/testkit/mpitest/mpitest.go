// Package mpitest starts processes under the MPI launchers that are installed, for tests. They all run on this
// machine, and talk through shared memory or its loopback interface.
package mpitest

import (
	"context"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"syscall"
	"testing"
	"time"
)

// A Launcher is the mpirun of one family of MPI.
type Launcher struct {
	// Name is "openmpi" or "mpich".
	Name string
	// Library is the name by which its MPI is loaded.
	Library string

	flags    []string
	env      []string
	shm, tcp []string // the environment that chooses each way of talking
}

// The launchers, by the names that Debian gives them.
var (
	OpenMPI = Launcher{
		Name: "openmpi", Library: "libmpi.so.40",
		flags: []string{"--allow-run-as-root", "--oversubscribe", "--bind-to", "none"},
		env: []string{
			"OMPI_MCA_pml=ob1", "OMPI_MCA_oob_tcp_if_include=lo", "OMPI_MCA_btl_tcp_if_include=lo",
			"OMPI_MCA_odls_base_sigkill_timeout=0", // or a failed job lingers for seconds
		},
		shm: []string{"OMPI_MCA_btl=self,vader"},
		tcp: []string{"OMPI_MCA_btl=self,tcp"},
	}
	MPICH = Launcher{
		Name: "mpich", Library: "libmpich.so.12",
		flags: []string{"-launcher", "fork", "-hosts", "127.0.0.1", "-iface", "lo"},
		shm:   []string{"UCX_TLS=self,sm"},
		tcp:   []string{"UCX_TLS=self,tcp", "UCX_NET_DEVICES=lo", "MPIR_CVAR_NOLOCAL=1"},
	}
)

// Each runs test once with each launcher.
func Each(t *testing.T, test func(t *testing.T, launcher Launcher)) {
	t.Helper()
	for _, launcher := range []Launcher{OpenMPI, MPICH} {
		t.Run(launcher.Name, func(t *testing.T) {
			launcher.Need(t)
			test(t, launcher)
		})
	}
}

// Need skips the test if the launcher is not installed, or fails it if ZEROSHARD_MPI is set.
func (l Launcher) Need(t testing.TB) {
	t.Helper()
	if _, err := exec.LookPath(l.program()); err != nil && os.Getenv("ZEROSHARD_MPI") != "" {
		t.Fatalf("ZEROSHARD_MPI is set, but %v", err)
	} else if err != nil {
		t.Skipf("it needs %s, from Debian's openmpi-bin or mpich", l.program())
	}
}

func (l Launcher) program() string { return "mpirun." + l.Name }

// OverTCP returns a launcher whose ranks talk as if they were on different machines.
func (l Launcher) OverTCP() Launcher {
	l.shm = l.tcp
	return l
}

// limit is how long a job may last.
const limit = 100 * time.Second

// Command returns the command that runs a program on a number of ranks. What is appended to its Env reaches them all.
// The job is ended with the test, or if it hangs.
func (l Launcher) Command(t testing.TB, ranks int, program string, args ...string) *exec.Cmd {
	t.Helper()
	l.Need(t)
	ctx, cancel := context.WithTimeout(t.Context(), limit)
	t.Cleanup(cancel)
	cmd := exec.CommandContext(ctx, l.program(), slices.Concat(l.flags, []string{"-np", strconv.Itoa(ranks), program}, args)...)
	// Launchers that start together race to make a session folder, unless each has its own.
	cmd.Env = slices.Concat(os.Environ(), l.env, l.shm, []string{"OMPI_MCA_orte_tmpdir_base=" + t.TempDir()})
	cmd.Cancel = func() error { return cmd.Process.Signal(syscall.SIGTERM) } // a killed launcher would leave its ranks
	cmd.WaitDelay = 5 * time.Second
	return cmd
}
