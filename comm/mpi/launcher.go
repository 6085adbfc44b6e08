package mpi

import (
	"os"
	"strconv"

	"github.com/zeroshard/zeroshard/internal/libmpi"
)

// A launch is how this process was started.
type launch struct {
	launcher string
	ranks    int             // 0 if the launcher does not say
	families []libmpi.Family // that may work with it, the likelier first
}

const srun, hydra = "srun", "MPICH's mpirun"

// needsAbort reports whether exiting with a failure might not make the job fail. Hydra can lose its ranks' statuses,
// above all once it has passed on a signal. And srun may leave a silent rank running.
func (l launch) needsAbort(broken bool) bool {
	return l.launcher == hydra || l.launcher == srun && broken
}

// The variables that show a launcher.
const (
	openMPIRanks = "OMPI_COMM_WORLD_SIZE"
	hydraRanks   = "MPI_LOCALNRANKS"      // on this machine
	slurmRanks   = "SLURM_STEP_NUM_TASKS" // unlike SLURM_NTASKS and SLURM_PROCID, set by srun and not by sbatch or salloc
	pmiRanks     = "PMI_SIZE"
)

// Launched reports whether a launcher started this process as one of several: the mpirun of Open MPI or of MPICH's
// family, Slurm's srun, or another that sets PMI_SIZE. It does not load MPI. The commands in the script of sbatch,
// or in the shell of salloc or srun --pty, were not launched, and nor is a process that a rank starts after [Join].
func Launched() bool { return joined.Load() || findLaunch().ranks != 1 }

// findLaunch asks the innermost launcher first: inside a Slurm job, mpirun starts its daemons with srun.
func findLaunch() launch {
	either := []libmpi.Family{libmpi.MPICH, libmpi.OpenMPI}
	if os.Getenv("PMIX_RANK") != "" {
		either = []libmpi.Family{libmpi.OpenMPI, libmpi.MPICH}
	}
	const firstSpecialStep = 0xfffffff0 // the steps of batch scripts and interactive shells
	switch {
	case number(openMPIRanks) > 0:
		return launch{"Open MPI's mpirun", int(number(openMPIRanks)), []libmpi.Family{libmpi.OpenMPI}}
	case number(hydraRanks) > 0:
		return launch{hydra, int(number(pmiRanks)), []libmpi.Family{libmpi.MPICH}}
	case number("SLURM_STEP_ID") >= firstSpecialStep:
	case os.Getenv("SLURM_PTY_PORT") != "" && startedAtTerminal():
		// The tasks of an srun that was typed in such a shell inherit the variable, but not the terminal.
	case number(slurmRanks) > 0:
		return launch{srun, int(number(slurmRanks)), either}
	case number(pmiRanks) > 0:
		return launch{"the launcher", int(number(pmiRanks)), either}
	}
	return launch{"the launcher", 1, either}
}

// number returns 0 for a variable that does not hold one.
func number(variable string) uint64 {
	n, _ := strconv.ParseUint(os.Getenv(variable), 10, 32)
	return n
}

// hideLaunch keeps this process's children from taking themselves for ranks.
func hideLaunch() {
	for _, variable := range []string{openMPIRanks, hydraRanks, slurmRanks, pmiRanks} {
		_ = os.Unsetenv(variable) // it fails only for a malformed name
	}
}
