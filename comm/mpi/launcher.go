package mpi

import (
	"os"
	"strconv"
	"strings"

	"github.com/zeroshard/zeroshard/internal/ranks/libmpi"
)

// A launch is how this process was started.
type launch struct {
	launcher string
	ranks    int             // 0 if the launcher does not say
	least    int             // the fewest that there can be, if it does not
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

	// These launchers leave it to MPI to say how many processes there are.
	pmixRank = "PMIX_RANK"
	palsRank = "PALS_RANKID"
)

// Launched reports whether a launcher started this process as one of several: the mpirun of Open MPI or of MPICH's
// family, Slurm's srun, or another that sets PMI_SIZE. It does not load MPI, so it is also true of the only process of
// a launcher that gives just a rank, in PMIx's or PALS's variables. The commands in the script of sbatch, or in the
// shell of salloc or srun --pty, were not launched, and nor is a process that a rank starts after [Join].
func Launched() bool { return joined.Load() || findLaunch().ranks != 1 }

// findLaunch asks the innermost launcher first: inside a Slurm job, mpirun starts its daemons with srun.
func findLaunch() launch {
	either := []libmpi.Family{libmpi.MPICH, libmpi.OpenMPI}
	pmix, pals := os.Getenv(pmixRank) != "", os.Getenv(palsRank) != ""
	if pmix && (!pals || number(slurmRanks) > 0) { // PALS's own MPI is Cray MPICH.
		either = []libmpi.Family{libmpi.OpenMPI, libmpi.MPICH}
	}
	namespace := os.Getenv("PMIX_NAMESPACE")
	slurms := !pmix || namespace == "" || strings.HasPrefix(namespace, "slurm.pmix.") // Any other server's launcher is within Slurm's job.
	const firstSpecialStep = 0xfffffff0                                               // the steps of batch scripts and interactive shells
	switch {
	case number(openMPIRanks) > 0:
		return launch{launcher: "Open MPI's mpirun", ranks: number(openMPIRanks), families: []libmpi.Family{libmpi.OpenMPI}}
	case number(hydraRanks) > 0:
		return launch{launcher: hydra, ranks: number(pmiRanks), families: []libmpi.Family{libmpi.MPICH}}
	case slurms && number("SLURM_STEP_ID") >= firstSpecialStep:
	case slurms && os.Getenv("SLURM_PTY_PORT") != "" && startedAtTerminal():
		// The tasks of an srun that was typed in such a shell inherit the variable, but not the terminal.
	case slurms && number(slurmRanks) > 0:
		return launch{launcher: srun, ranks: number(slurmRanks), families: either}
	case number(pmiRanks) > 0:
		return launch{launcher: "the launcher", ranks: number(pmiRanks), families: either}
	case pals:
		return launch{launcher: "PALS (" + palsRank + " is set)", least: max(number(palsRank)+1, number("PALS_LOCAL_SIZE")), families: either}
	case pmix:
		return launch{launcher: "a PMIx launcher (" + pmixRank + " is set)", least: number(pmixRank) + 1, families: either}
	}
	return launch{launcher: "the launcher", ranks: 1, families: either}
}

// number returns 0 for a variable that does not hold one.
func number(variable string) int {
	n, _ := strconv.ParseUint(os.Getenv(variable), 10, 32)
	return int(n)
}

// hideLaunch keeps this process's children from taking themselves for ranks.
func hideLaunch() {
	for _, variable := range []string{openMPIRanks, hydraRanks, slurmRanks, pmiRanks, pmixRank, palsRank} {
		_ = os.Unsetenv(variable) // it fails only for a malformed name
	}
}
