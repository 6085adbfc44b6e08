package zero_test

import (
	"context"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sys/unix"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/internal/testkit/isolate"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestFullDiskIsRefusedByNewOnEveryRank(t *testing.T) {
	if isolate.Elsewhere(t) {
		return
	}
	// The limit on file sizes is the whole process's, and would break the log that go test keeps.
	if os.Getenv("ZEROSHARD_TEST_ALONE") == "" {
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name(), "-test.v")
		alone.Env = append(os.Environ(), "ZEROSHARD_TEST_ALONE=1")
		output, err := alone.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name())
		return
	}
	specs := []zero.Spec{{Name: "w", Shape: []int{40 << 10}}}
	for stage := zero.Stage1; stage <= zero.Stage3; stage++ {
		cfg := zero.Config{Rule: optim.SGD{LR: 1, Momentum: 0.5}, Stage: stage, ChunkBytes: 8 << 10}
		needed := uint64(got(zero.Measure(specs, cfg, 2)).Kept())
		start := func(ctx context.Context, group comm.Group, pool *offload.Pool) error {
			cfg := cfg
			cfg.Memory = pool
			engine, err := zero.New(ctx, group, specs, cfg)
			if err != nil {
				return err
			}
			return engine.Close(ctx)
		}
		errs := withFileSizeLimit(t, needed-1, start)
		assert.Regexp(t, `rank 1: .*swap file .*zeroshard-\w+\.swap`, errs[0])
		assert.ErrorIs(t, errs[1], unix.EFBIG)
		assert.Zero(t, withFileSizeLimit(t, needed, start))
	}
}

func withFileSizeLimit(t *testing.T, bytes uint64, body func(context.Context, comm.Group, *offload.Pool) error) (errs [2]error) {
	var limit unix.Rlimit
	require.NoError(t, unix.Getrlimit(unix.RLIMIT_FSIZE, &limit))
	require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &unix.Rlimit{Cur: bytes, Max: limit.Max}))
	defer func() { require.NoError(t, unix.Setrlimit(unix.RLIMIT_FSIZE, &limit)) }()
	_ = comm.Run(deadline(t), 2, func(ctx context.Context, group comm.Group) error {
		pool, err := offload.NewPool(offload.Budget{On: devicetest.CPU(t), Host: int64(group.Rank()) * 96 << 10, Dir: t.TempDir()})
		require.NoError(t, err)
		defer func() { assert.NoError(t, pool.Close()) }()
		errs[group.Rank()] = body(ctx, group, pool)
		return errs[group.Rank()]
	})
	return errs
}
