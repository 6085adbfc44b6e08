package launch

import (
	"os"
	"strconv"

	"github.com/zeroshard/zeroshard/comm/mpi"
)

// Detect returns the launcher that started this process as one of several, or nil if none did.
func Detect() *Launcher {
	if !mpi.Launched() {
		return nil
	}
	return &Launcher{
		// Slurm's come last: under an mpirun within its job, they are those of mpirun's daemon.
		Rank:     number("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMI_ID", "PMIX_RANK", "PALS_RANKID", "SLURM_PROCID"),
		HostRank: number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "PALS_LOCAL_RANKID", "SLURM_LOCALID"),
		Join:     func(o mpi.Options) (World, error) { return mpi.Join(o) },
	}
}

// number returns the first of some variables that holds one, or else 0.
func number(names ...string) int {
	for _, name := range names {
		if n, err := strconv.Atoi(os.Getenv(name)); err == nil {
			return n
		}
	}
	return 0
}
