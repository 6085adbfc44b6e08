package checkpoint_test

import (
	"context"
	"errors"
	"runtime"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
	"golang.org/x/sync/errgroup"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

func TestTheSameLayoutOpensOneFileAndNoneKeepsTooMany(t *testing.T) {
	const ranks = checkpoint.MaxOpen + 5
	j := newJob(1, ranks, dense("w", 2*ranks, "exp_avg"))
	disk := saved(t, j)
	c := open(t, on(disk))
	require.NoError(t, j.read(c, j.shards[77], 77))
	assert.Equal(t, 1, disk.Handles())

	require.NoError(t, j.read(c, []span{{0, 1, 0, 2 * ranks}}, 77))
	assert.Equal(t, checkpoint.MaxOpen, disk.Handles())
	c.Close()
	assert.Zero(t, disk.Handles())
}

func TestSmallSpansReadEachPieceOnce(t *testing.T) {
	const n, step = 600_000, 1000
	j := newJob(1, 1, dense("w", n, "exp_avg", "exp_avg_sq", "max_exp_avg_sq"))
	disk := saved(t, j)
	c := open(t, on(disk))
	var spans []span
	for lo := 0; lo < n; lo += step {
		for plane := range 4 {
			spans = append(spans, span{0, plane, lo, lo + step})
		}
	}
	before := disk.BytesRead()
	require.NoError(t, j.read(c, spans, 0))
	assert.InEpsilon(t, c.Bytes(), disk.BytesRead()-before, 0.01)
}

func TestSmallPiecesAreReadTogether(t *testing.T) {
	j := newJob(1, 1000, dense("w", 256_000))
	for _, shard := range j.shards[1:] {
		j.shards[0] = append(j.shards[0], shard...)
	}
	j.shards = j.shards[:1]
	disk := saved(t, j)
	c, before := open(t, on(disk)), disk.BytesRead()
	require.NoError(t, j.read(c, j.shards[0], 0))
	assert.InEpsilon(t, c.Bytes(), disk.BytesRead()-before, 0.02, "each read is rounded to 4 KiB")
}

func TestAReaderThatIsOvertakenBySaves(t *testing.T) {
	old := smallJob(1, 2)
	disk := saved(t, old)
	early, late := open(t, on(disk)), open(t, on(disk))
	require.NoError(t, early.Verify(t.Context(), nil))
	require.NoError(t, smallJob(2, 2).save(on(disk)))
	require.NoError(t, old.load(early), "it has the files open")
	requireRefusal(t, old.load(late), "was replaced by a later save")

	require.NoError(t, disk.Remove(manifestPath))
	require.NoError(t, smallJob(3, 2).save(on(disk)))
	require.NotNil(t, disk.ReadFile(filePath(late.Save, 0)), "the numbers start again")
	requireRefusal(t, old.load(late), "was replaced by a later save")
}

func TestAReaderBesideAWriterSeesWholeSaves(t *testing.T) {
	if runtime.GOOS == "windows" {
		t.Skip("Windows cannot replace a manifest while it is being read")
	}
	f := checkpoint.Folder{Path: t.TempDir()}
	require.NoError(t, smallJob(1, 3).save(f))
	ctx, stop := context.WithCancel(t.Context())
	var writer errgroup.Group
	writer.Go(func() (err error) {
		defer stop()
		for steps := 2; steps < 20 && err == nil; steps++ {
			err = smallJob(steps, 3).save(f)
		}
		return err
	})
	for ctx.Err() == nil {
		c := open(t, f)
		if err := smallJob(c.Steps, 3).load(c); err != nil {
			requireRefusal(t, err, "was replaced by a later save")
		}
		c.Close()
	}
	require.NoError(t, writer.Wait())
}

func TestVerifyStopsWhenAsked(t *testing.T) {
	c, cause := open(t, on(saved(t, smallJob(1, 2)))), errors.New("interrupted")
	ctx, stop := context.WithCancelCause(t.Context())
	require.ErrorIs(t, c.Verify(ctx, func(_, _ int64) { stop(cause) }), cause)
}

func TestSpansOutsideTheParametersAreRefused(t *testing.T) {
	c := open(t, on(saved(t, smallJob(1, 1))))
	for _, s := range []span{{-1, 0, 0, 1}, {2, 0, 0, 0}, {1, 1, 0, 1}, {0, 0, -1, 1}, {0, 0, 2, 1}, {0, 0, 0, 7}} {
		_, err := c.Read([]span{s}, 0)
		requireRefusal(t, err, "is outside the parameters")
	}
}
