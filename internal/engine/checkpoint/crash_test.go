package checkpoint_test

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
	"github.com/zeroshard/zeroshard/internal/testkit/checkpointtest"
)

// lucks choose which of a folder's unsynced changes outlive a power cut.
var lucks = map[string]func(path string) bool{
	"none":           nil,
	"all":            func(string) bool { return true },
	"the manifest's": func(path string) bool { return strings.Contains(filepath.Base(path), "manifest") },
	"the files'":     func(path string) bool { return strings.HasSuffix(path, ".arrow") },
}

// eachFault runs try once for each way and place that its calls can fail in, until it reports that none did.
func eachFault(t *testing.T, least int, try func(t *testing.T, k int, fault checkpointtest.Fault) (fired bool)) {
	t.Helper()
	for _, fault := range checkpointtest.Faults {
		t.Run(string(fault), func(t *testing.T) {
			k := 0
			defer func() { t.Log("stopped at call", k) }()
			for try(t, k, fault) {
				k++
			}
			assert.GreaterOrEqual(t, k, least)
		})
	}
}

// requireSavesAgain checks that the next save works, is durable, and leaves nothing but itself.
func requireSavesAgain(t *testing.T, disk *checkpointtest.FS) {
	t.Helper()
	next := smallJob(9, 1)
	require.NoError(t, next.save(on(disk)))
	require.Same(t, next, whichOf(t, on(disk.Crashed(nil)), next))
	names, err := disk.List(dir)
	require.NoError(t, err)
	require.Equal(t, []string{"manifest.json", fileName(next.Save, 0)}, names)
}

func TestAFailureAtAnyCallLeavesTheOldSaveOrTheNew(t *testing.T) {
	for name, old := range map[string]*job{"first": nil, "second": smallJob(1, 3)} {
		t.Run(name, func(t *testing.T) {
			eachFault(t, 25, func(t *testing.T, k int, fault checkpointtest.Fault) bool {
				disk, later := checkpointtest.New(), smallJob(2, 2)
				if old != nil {
					disk = saved(t, old)
				}
				disk.Fail(k, fault)
				err := later.save(on(disk))
				fired := disk.Heal()
				require.Zero(t, disk.Handles())
				if err != nil {
					require.ErrorIs(t, err, checkpointtest.ErrInjected)
				}
				for name, lucky := range lucks {
					left := whichOf(t, on(disk.Crashed(lucky)), old, later)
					require.True(t, left == later || left == old && err != nil, "%s reached the disk; the save gave %v", name, err)
				}
				requireSavesAgain(t, disk.Crashed(nil))
				requireSavesAgain(t, disk)
				return fired
			})
		})
	}
}

// killedAtRename is a disk whose process dies as soon as a rename is done.
type killedAtRename struct{ *checkpointtest.FS }

func (d killedAtRename) Rename(from, to string) error {
	defer d.Fail(0, checkpointtest.Fatal)
	return d.FS.Rename(from, to)
}

func TestTheOldFilesStayUntilTheNewManifestIsDurable(t *testing.T) {
	eachFault(t, 8, func(t *testing.T, k int, fault checkpointtest.Fault) bool {
		old, later := smallJob(1, 1), smallJob(2, 1)
		disk := saved(t, old)
		require.Error(t, later.save(checkpoint.Folder{Path: dir, FS: killedAtRename{disk}}))
		disk.Heal()
		require.Same(t, later, whichOf(t, on(disk), old, later))
		require.Same(t, old, whichOf(t, on(disk.Crashed(nil)), old, later))

		disk.Fail(k, fault)
		_, _ = on(disk).Begin()
		fired := disk.Heal()
		for _, lucky := range lucks {
			require.NotNil(t, whichOf(t, on(disk.Crashed(lucky)), old, later))
		}
		return fired
	})
}

// failingWrite is a disk on which the write at one offset fails.
type failingWrite struct {
	checkpoint.FS
	checkpoint.Handle
	offset int64
}

func (d failingWrite) Create(path string) (_ checkpoint.Handle, err error) {
	d.Handle, err = d.FS.Create(path)
	return d, err
}

func (d failingWrite) WriteAt(p []byte, offset int64) (int, error) {
	if offset == d.offset {
		return 0, fmt.Errorf("writing at %d: %w", offset, checkpointtest.ErrInjected)
	}
	return d.Handle.WriteAt(p, offset)
}

func TestAWriteThatFailsInTheBackgroundIsReported(t *testing.T) {
	j := newJob(1, 1, dense("w", checkpoint.Memory/4))
	for _, offset := range []int64{0, checkpoint.Memory / 2, checkpoint.Memory} {
		f := checkpoint.Folder{Path: t.TempDir()}
		f.FS = failingWrite{FS: checkpoint.SystemFS, offset: offset}
		require.EqualError(t, j.save(f), fmt.Sprintf("writing at %d: injected fault", offset))
		assert.Empty(t, namesIn(t, f))
	}
}

func TestAFailedReadIsReported(t *testing.T) {
	j := smallJob(1, 2)
	disk := saved(t, j)
	eachFault(t, 15, func(t *testing.T, k int, fault checkpointtest.Fault) bool {
		disk.Fail(k, fault)
		c, err := on(disk).Open()
		if err == nil {
			err = j.load(c)
			c.Close()
		}
		if err != nil { // Closing may fail unnoticed, and half of a rounded read may be all that was wanted.
			require.ErrorIs(t, err, checkpointtest.ErrInjected)
			require.ErrorContains(t, err, filepath.FromSlash(dir))
		}
		require.Zero(t, disk.Handles())
		return disk.Heal()
	})
}
