package cpu

import (
	"os"
	"path/filepath"
	"regexp"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// A loop that is left out at start-up is its own twin, so no comparison of results would notice.
func TestEveryTwinIsReplacedAtStartUp(t *testing.T) {
	startUp, err := os.ReadFile("x86_amd64.go")
	require.NoError(t, err)
	files, err := filepath.Glob("*.go")
	require.NoError(t, err)
	twins := 0
	for _, file := range files {
		source, err := os.ReadFile(file)
		require.NoError(t, err)
		for _, twin := range regexp.MustCompile(`(?m)= (\w+)Go$`).FindAllSubmatch(source, -1) {
			assert.Regexp(t, `= .*\b`+string(twin[1])+`AVX(2|512)\b`, string(startUp))
			twins++
		}
	}
	assert.Positive(t, twins)
}
