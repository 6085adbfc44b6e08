package mpi

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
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

// start loads a library, or the launcher's own if name is empty, and starts it.
func (l launch) start(name string) (lib *libmpi.Library, rank, size int, err error) {
	if name == "" {
		lib, err = l.findLibrary()
	} else {
		lib, err = libmpi.Open(name)
	}
	if err != nil {
		return nil, 0, 0, err
	}
	if !slices.Contains(l.families, lib.Family) {
		return nil, 0, 0, fmt.Errorf("%s started this process, but the MPI library is of %s's family: use a launcher and a library from one installation", l.launcher, lib.Family)
	}
	// The library would write to whatever file has that number here.
	if descriptor := number("PMI_FD"); descriptor > 0 && !isSocket(descriptor) {
		return nil, 0, 0, fmt.Errorf("this process has a rank's environment but not its connection to %s (PMI_FD is closed): have the launcher start it directly", l.launcher)
	}
	if rank, size, err = lib.Init(); err != nil {
		return nil, 0, 0, err
	}
	if l.ranks > 1 && size != l.ranks {
		return nil, 0, 0, fmt.Errorf("%s started %d processes, but %s counts %d: use the library that belongs to the launcher, and give srun --mpi=pmix or --mpi=pmi2",
			l.launcher, l.ranks, lib.Family, size)
	}
	if size < l.least {
		return nil, 0, 0, fmt.Errorf("%s started %d or more processes, but %s counts %d: use the library that belongs to the launcher",
			l.launcher, l.least, lib.Family, size)
	}
	return lib, rank, size, nil
}

// findLibrary prefers an installation that the user has chosen, as by loading a module, to the system's.
func (l launch) findLibrary() (*libmpi.Library, error) {
	var names, candidates []string
	for _, family := range l.families {
		names = append(names, libraryNames(family)...)
	}
	for _, folder := range chosenFolders() {
		for _, name := range names {
			if _, err := os.Stat(filepath.Join(folder, name)); err == nil && folder != "" {
				candidates = append(candidates, filepath.Join(folder, name))
			}
		}
	}
	for _, candidate := range append(candidates, names...) {
		if lib, err := libmpi.Open(candidate); !errors.Is(err, libmpi.ErrAbsent) {
			return lib, err
		}
	}
	return nil, fmt.Errorf("%s started this process, but there is no MPI library for it (%s): install one, or add its folder to LD_LIBRARY_PATH",
		l.launcher, strings.Join(names, ", "))
}

func chosenFolders() []string {
	folders := filepath.SplitList(os.Getenv("LD_LIBRARY_PATH"))
	if launcher, err := exec.LookPath("mpiexec"); err == nil {
		folders = append(folders, filepath.Join(launcher, "..", "..", "lib"))
	}
	return folders
}

// libraryNames have a version, since a plain libmpi.so may be of either family, and comes only with the headers.
func libraryNames(family libmpi.Family) []string {
	switch {
	case runtime.GOOS == "darwin" && family == libmpi.OpenMPI:
		return []string{"libmpi.40.dylib"}
	case runtime.GOOS == "darwin":
		return []string{"libmpi.12.dylib"}
	case family == libmpi.OpenMPI:
		return []string{"libmpi.so.40"}
	}
	return []string{"libmpi.so.12", "libmpich.so.12", "libmpi_cray.so.12"}
}
