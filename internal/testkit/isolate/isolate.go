// Package isolate gives a test a process of its own.
package isolate

import (
	"flag"
	"os"
	"os/exec"
	"testing"

	"github.com/stretchr/testify/require"
)

// Elsewhere runs a top-level test in a new process, and reports true, if go test keeps a log of the files that this one opens.
// A limit on the size of files would otherwise fail the writes to that log.
func Elsewhere(t *testing.T) bool {
	t.Helper()
	if flag.Lookup("test.testlogfile").Value.String() == "" {
		return false
	}
	program, err := os.Executable()
	require.NoError(t, err)
	printed, err := exec.CommandContext(t.Context(), program, "-test.run=^"+t.Name()+"$").CombinedOutput()
	require.NoError(t, err, "%s", printed)
	return true
}
