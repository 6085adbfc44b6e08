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
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// The disk fills up at each point of a step in turn, on rank 1 alone, until there is room for the whole step.
func TestFullDiskIsAnErrorOnEveryRank(t *testing.T) {
	// The limit on file sizes is the whole process's, and would break the log that go test keeps.
	if os.Getenv("ZEROSHARD_TEST_ALONE") == "" {
		alone := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name(), "-test.v")
		alone.Env = append(os.Environ(), "ZEROSHARD_TEST_ALONE=1")
		output, err := alone.CombinedOutput()
		require.NoError(t, err, "%s", output)
		require.Contains(t, string(output), "--- PASS: "+t.Name())
		return
	}
	const n = 40 << 10
	train := func(ctx context.Context, group comm.Group, cfg zero.Config) error {
		engine, err := zero.New(ctx, group, []zero.Spec{{Name: "w", Shape: []int{n}}}, cfg)
		if err != nil {
			return err
		}
		defer engine.Abort()
		w, got := engine.Params()[0], make([]float32, n)
		if err := engine.Backward(ctx, func(pass *zero.Pass) error { return pass.Add(w, device.Floats(filled(n, 1))) }); err != nil {
			return err
		}
		if _, err := engine.Step(ctx); err != nil {
			return err
		}
		if err := w.ReadMaster(ctx, got); err != nil {
			return err
		}
		assert.Equal(t, filled(n, -1), got)
		return engine.Close(ctx)
	}
	for stage := zero.Stage1; stage <= zero.Stage3; stage++ {
		failures := 0
		for room := uint64(0); ; room += 24 << 10 {
			errs := withFileSizeLimit(t, room, func(ctx context.Context, group comm.Group, pool *offload.Pool) error {
				return train(ctx, group, zero.Config{Rule: optim.SGD{LR: 1, Momentum: 0.5}, Stage: stage, ChunkBytes: 8 << 10, Memory: pool})
			})
			if errs[0] == nil && errs[1] == nil {
				break
			}
			failures++
			assert.Regexp(t, `rank 1: .*swap file .*zeroshard-\d+\.swap`, errs[0])
			assert.ErrorIs(t, errs[1], unix.EFBIG)
		}
		assert.Greater(t, failures, 3)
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
