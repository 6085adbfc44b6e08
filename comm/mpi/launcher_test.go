package mpi_test

import (
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm/mpi"
)

// Ranks run this too, in a child.
func TestAlone(t *testing.T) {
	assert.False(t, mpi.Launched())
	world, err := mpi.Join(mpi.Options{})
	require.NoError(t, err)
	assert.Equal(t, []any{0, 1, []int{0}}, []any{world.Rank(), world.Size(), world.LocalRanks()})
	assert.NoError(t, world.Close())

	_, err = mpi.Join(mpi.Options{Timeout: -time.Second})
	assert.EqualError(t, err, "the timeout is -1s: it must not be negative")
}

func TestLaunched(t *testing.T) {
	const job = "SLURM_JOB_ID=7 SLURM_NTASKS=4 SLURM_NPROCS=4 "
	const step = job + "SLURM_PROCID=0 SLURM_STEP_ID=0 "
	for _, c := range []struct {
		name, env string
		launched  bool
	}{
		{"Open MPI", "OMPI_COMM_WORLD_SIZE=2", true},
		{"Open MPI, one rank", "OMPI_COMM_WORLD_SIZE=1 PMIX_RANK=0", false},
		{"Hydra, one rank a machine", "MPI_LOCALNRANKS=1 PMI_SIZE=2", true},
		{"Hydra, one rank", "MPI_LOCALNRANKS=1 PMI_SIZE=1", false},
		{"Hydra with -pmi-port", "MPI_LOCALNRANKS=2 PMI_PORT=127.0.0.1:1", true},
		{"another with PMI", "PMI_SIZE=2", true},
		{"PMIx alone", "PMIX_RANK=0 PMIX_NAMESPACE=prterun-a-1@1", true},
		{"PALS", "PALS_RANKID=0 PALS_LOCAL_SIZE=1", true},
		{"PMIx, in a shell from srun", step + "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=prterun-a-1@1", true},
		{"srun -n1 with PMIx", step + "SLURM_STEP_NUM_TASKS=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0", false},
		{"srun -n1 on a Cray", step + "SLURM_STEP_NUM_TASKS=1 PALS_RANKID=0", false},
		{"the shell of srun --pty with PMIx", step + "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1 PMIX_RANK=0 PMIX_NAMESPACE=slurm.pmix.7.0 terminal", false},
		{"srun", step + "SLURM_STEP_NUM_TASKS=4", true},
		{"srun -n1", step + "SLURM_STEP_NUM_TASKS=1", false},
		{"the shell of srun --pty", step + "SLURM_STEP_NUM_TASKS=4 PMI_SIZE=4 SLURM_PTY_PORT=1 terminal", false},
		{"srun, typed in that shell or in salloc's", step + "SLURM_STEP_NUM_TASKS=4 SLURM_PTY_PORT=1", true},
		{"sbatch", job + "SLURM_PROCID=0", false},
		{"salloc", job, false},
		{"salloc's interactive step", job + "SLURM_STEP_ID=4294967290 SLURM_STEP_NUM_TASKS=4", false},
		{"mpirun -np 1 in a job of four machines", step + "SLURM_STEP_NUM_TASKS=4 OMPI_COMM_WORLD_SIZE=1", false},
		{"mpirun in a shell from srun", step + "SLURM_STEP_NUM_TASKS=1 SLURM_PTY_PORT=1 MPI_LOCALNRANKS=2 PMI_SIZE=2 terminal", true},
		{"no numbers", "OMPI_COMM_WORLD_SIZE= PMI_SIZE=many", false},
	} {
		t.Run(c.name, func(t *testing.T) {
			env, terminal := strings.CutSuffix(c.env, " terminal")
			mpi.SetTerminal(t, terminal)
			for setting := range strings.FieldsSeq(env) {
				name, value, _ := strings.Cut(setting, "=")
				t.Setenv(name, value)
			}
			assert.Equal(t, c.launched, mpi.Launched())
		})
	}
}
