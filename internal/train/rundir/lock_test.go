package rundir

import (
	"io/fs"
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/gofrs/flock"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func failLocking(t *testing.T, err error) {
	before := tryLock
	tryLock = func(lock *flock.Flock) (bool, error) {
		require.NoError(t, os.WriteFile(lock.Path(), nil, 0o600)) // which comes before the system call
		return false, err
	}
	t.Cleanup(func() { tryLock = before })
}

func TestRunsWhereThereAreNoLocks(t *testing.T) {
	for _, refusal := range []error{syscall.ENOSYS, syscall.ENOLCK, syscall.EOPNOTSUPP, syscall.Errno(524)} {
		failLocking(t, refusal)
		path := filepath.Join(t.TempDir(), "run")
		dir, err := Claim(path, false)
		require.NoError(t, err)
		assert.True(t, Claimed(path))
		require.NoError(t, dir.Close())
		assert.NoDirExists(t, path)
	}
}

func TestLockThatCannotBeOpenedStopsARun(t *testing.T) {
	failLocking(t, &fs.PathError{Op: "open", Path: ".lock", Err: syscall.EROFS})
	_, err := Claim(t.TempDir(), false)
	assert.ErrorContains(t, err, "cannot write to")
}
