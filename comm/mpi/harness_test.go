//go:build unix && !race

package mpi_test

import (
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/internal/testkit/mpitest"
	"github.com/zeroshard/zeroshard/internal/testkit/transporttest"
)

// A test that needs ranks has a launcher run the test binary again, where the same test does a rank's part.
// This variable tells it so, and names the folder that the ranks share.
const dirVariable = "ZEROSHARD_TEST_RANKS_DIR"

func isRank() bool { return os.Getenv(dirVariable) != "" }

// command runs the top-level test on a number of ranks, which share the folder.
func command(t *testing.T, launcher mpitest.Launcher, ranks int, env ...string) (cmd *exec.Cmd, dir string) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	test, _, _ := strings.Cut(t.Name(), "/")
	cmd, dir = launcher.Command(t, ranks, self, "-test.run=^"+test+"$"), t.TempDir()
	cmd.Env = append(append(cmd.Env, dirVariable+"="+dir), env...)
	return cmd, dir
}

// launch returns what the ranks of a command printed, and how the launcher ended.
func launch(t *testing.T, launcher mpitest.Launcher, ranks int, env ...string) (string, error) {
	t.Helper()
	cmd, _ := command(t, launcher, ranks, env...)
	output, err := cmd.CombinedOutput()
	return string(output), err
}

// pass requires that the test passes on every rank.
func pass(t *testing.T, launcher mpitest.Launcher, ranks int, env ...string) {
	t.Helper()
	output, err := launch(t, launcher, ranks, env...)
	require.NoError(t, err, output)
	require.Equal(t, ranks, strings.Count(output, "PASS"), output)
}

func join(t *testing.T) (*mpi.World, transporttest.World) {
	t.Helper()
	world, err := mpi.Join(mpi.Options{Timeout: 30 * time.Second}) // so that a hang says where
	require.NoError(t, err)
	return world, transporttest.World{Ranks: world.Size(), Run: world.Run, Dir: os.Getenv(dirVariable), Large: mpi.ManyPieces()}
}

// report prints a line for the test that launched this rank, which matches nothing if a check has failed here.
func report(t *testing.T, what any) { fmt.Printf("failed: %v, and reports: %v\n", t.Failed(), what) }

// reported returns the reports that match a pattern, and their submatches.
func reported(output, pattern string) [][]string {
	return regexp.MustCompile(`failed: false, and reports: `+pattern+`\r?\n`).FindAllStringSubmatch(output, -1)
}
