package launch_test

import (
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/train/launch"
)

func TestDetectsARankOfPALS(t *testing.T) {
	t.Setenv("PALS_RANKID", "5")
	t.Setenv("PALS_LOCAL_RANKID", "1")
	launcher := launch.Detect()
	require.NotNil(t, launcher)
	assert.Equal(t, []int{5, 1}, []int{launcher.Rank, launcher.HostRank})
}
