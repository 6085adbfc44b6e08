//go:build unix && !race

package mpi_test

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm/mpi"
	"github.com/zeroshard/zeroshard/internal/mpitest"
	"github.com/zeroshard/zeroshard/internal/transporttest"
)

// A test that needs ranks has a launcher run the test binary again, where the same test does a rank's part.
// This variable tells it so, and names the folder that the ranks share.
const dirVariable = "ZEROSHARD_TEST_RANKS_DIR"

func isRank() bool { return os.Getenv(dirVariable) != "" }

// launch runs the top-level test on a number of ranks, and returns what they printed and how the launcher ended.
func launch(t *testing.T, launcher mpitest.Launcher, ranks int, env ...string) (string, error) {
	t.Helper()
	self, err := os.Executable()
	require.NoError(t, err)
	test, _, _ := strings.Cut(t.Name(), "/")
	cmd := launcher.Command(t, ranks, self, "-test.run=^"+test+"$")
	cmd.Env = append(append(cmd.Env, dirVariable+"="+t.TempDir()), env...)
	output, err := cmd.CombinedOutput()
	require.NoError(t, t.Context().Err())
	return string(output), err
}

// pass requires that the test passes on every rank.
func pass(t *testing.T, launcher mpitest.Launcher, ranks int, env ...string) {
	t.Helper()
	output, err := launch(t, launcher, ranks, env...)
	require.NoError(t, err, output)
	require.Equal(t, ranks, strings.Count(output, "PASS"), output)
}

func join(t *testing.T, options mpi.Options) (*mpi.World, transporttest.World) {
	t.Helper()
	world, err := mpi.Join(options)
	require.NoError(t, err)
	return world, transporttest.World{Ranks: world.Size(), Run: world.Run, Dir: os.Getenv(dirVariable)}
}

// quit ends a rank as a program would after a failure, once the others have had their say.
func quit(t *testing.T, suite transporttest.World, rank int, others []int, err error) {
	fmt.Printf("[%v; checks failed: %v]\n", err, t.Failed())
	suite.Mark(t, "printed", rank)
	for _, other := range others {
		suite.Await(t, "printed", other)
	}
	os.Exit(1)
}
