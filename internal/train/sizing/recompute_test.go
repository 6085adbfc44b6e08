package sizing

import (
	"testing"

	"github.com/stretchr/testify/assert"
)

// The costs are about those of GPT-2 small on 2,048 tokens, on two cores.
func TestTheSlowerTheDiskTheMoreIsRecomputed(t *testing.T) {
	costs := []cost{{multiplyAdds: 760e9}, {multiplyAdds: 760e9, spilled: 1170e6}, {multiplyAdds: 840e9, spilled: 770e6}, {multiplyAdds: 960e9, spilled: 160e6}}
	level := func(bytesASecond float64, lowest int) int {
		return quickest(costs, func(level int) bool { return level >= lowest }, rates{1e-11, 2 / bytesASecond})
	}
	assert.Equal(t, []int{1, 3}, []int{level(3e9, 1), level(0.5e9, 1)})
	assert.Equal(t, []int{2, 3}, []int{level(3e9, 2), level(3e9, 9)}, "where there is no room for more")
}
