package offload_test

import (
	"bufio"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/offload"
)

// spill makes a pool in dir with a page on disk, and returns a check of that page.
func spill(t *testing.T, dir string) (pool *offload.Pool, check func()) {
	pool = newPool(t, offload.Budget{Host: unit, Dir: dir})
	account := pool.Open(offload.Need{})
	page := account.NewPage(1)
	held := pin(t, account, page, offload.Write)
	bytes, _ := held.Buffer().HostBytes()
	bytes[0] = 7
	held.Release()
	pin(t, account, account.NewPage(1), offload.Write).Release()
	require.Positive(t, pool.Stats().Disk.In)
	return pool, func() {
		held := pin(t, account, page, offload.Read)
		defer held.Release()
		bytes, _ := held.Buffer().HostBytes()
		assert.Equal(t, []byte{7}, bytes)
	}
}

func TestKilledProcessLeavesNothingAndHarmsNoNeighbour(t *testing.T) {
	if dir := os.Getenv("ZEROSHARD_TEST_DIR"); dir != "" {
		spill(t, dir)
		fmt.Println("spilled")
		_, _ = io.ReadAll(os.Stdin)
		return
	}
	dir := t.TempDir()
	unrelated := filepath.Join(dir, "zeroshard-1.swap")
	require.NoError(t, os.WriteFile(unrelated, nil, 0o600))
	neighbour, check := spill(t, dir)

	child := exec.CommandContext(t.Context(), os.Args[0], "-test.run", t.Name())
	child.Env = append(os.Environ(), "ZEROSHARD_TEST_DIR="+dir)
	_, err := child.StdinPipe()
	require.NoError(t, err)
	output, err := child.StdoutPipe()
	require.NoError(t, err)
	require.NoError(t, child.Start())
	line, err := bufio.NewReader(output).ReadString('\n')
	require.NoError(t, err)
	require.Equal(t, "spilled\n", line)
	require.NoError(t, child.Process.Kill())
	require.Error(t, child.Wait())

	check()
	require.NoError(t, neighbour.Close())
	left, err := filepath.Glob(filepath.Join(dir, "*"))
	require.NoError(t, err)
	assert.Equal(t, []string{unrelated}, left)
}
