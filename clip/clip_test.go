package clip_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
)

func ExampleRule_Factor() {
	const norm, largest = 5, 4 // of the gradient [3, 4]
	for _, rule := range []clip.Rule{{}, clip.ByNorm(1), clip.ByNorm(10), clip.ByInfNorm(1), clip.ByValue(1)} {
		fmt.Printf("%v: factor %.2f, limit %v\n", rule, rule.Factor(norm, largest), rule.Limit())
	}
	// Output:
	// off: factor 1.00, limit +Inf
	// by norm 1: factor 0.20, limit +Inf
	// by norm 10: factor 1.00, limit +Inf
	// by infinity norm 1: factor 0.25, limit +Inf
	// by value 1: factor 1.00, limit 1
}

func TestBoundMustBePositive(t *testing.T) {
	require.NoError(t, clip.Rule{}.Validate())
	require.NoError(t, clip.ByNorm(math.Inf(1)).Validate())
	for _, rule := range []clip.Rule{clip.ByNorm(0), clip.ByInfNorm(-1), clip.ByValue(math.NaN())} {
		assert.ErrorContains(t, rule.Validate(), rule.String())
	}
}
