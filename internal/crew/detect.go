package crew

import (
	"errors"
	"os"
	"strconv"
	"time"
)

// Detect returns the launcher that started this process as one of several, or nil if none did.
func Detect() *Launcher {
	if number("OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS") < 2 {
		return nil
	}
	return &Launcher{
		// Slurm's come last: under an mpirun within its job, they are those of mpirun's daemon.
		Rank:     number("OMPI_COMM_WORLD_RANK", "PMI_RANK", "PMIX_RANK", "SLURM_PROCID"),
		HostRank: number("OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"),
		Join: func(string, time.Duration) (World, error) {
			return nil, errors.New("this build has no MPI; run it without a launcher, and give --ranks")
		},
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
