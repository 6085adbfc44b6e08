package clip_test

import (
	"fmt"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"

	"github.com/zeroshard/zeroshard/clip"
)

// Backward runs twice before a step. The norm is that of the summed gradient, 10, and not 7.07, which adding up the
// passes' squares would give.
func ExampleLedger() {
	ledger, grad := clip.NewLedger(1), make([]float32, 2)
	for range 2 {
		grad[0], grad[1] = grad[0]+3, grad[1]+4
		*ledger.Replace(0) = clip.Measure(grad)
	}
	total := ledger.Total()
	fmt.Printf("norm %v, clipped by %.2f\n", total.L2(), clip.ByNorm(1).Factor(total.L2(), float64(total.Max)))

	ledger.Reset()
	total = ledger.Total()
	fmt.Println("after the step:", total.L2())
	// Output:
	// norm 10, clipped by 0.10
	// after the step: 0
}

func TestALedgerTotalsTheEntriesThatArePresent(t *testing.T) {
	ledger := clip.NewLedger(3)
	*ledger.Replace(0) = clip.Measure([]float32{3})
	*ledger.Replace(1) = clip.Measure([]float32{float32(math.Inf(1))})
	*ledger.Replace(2) = clip.Measure([]float32{-4})
	assert.True(t, ledger.Finite(0))
	assert.False(t, ledger.Finite(1))
	assert.True(t, ledger.Total().NonFinite)

	ledger.Drop(1)
	total := ledger.Total()
	assert.Equal(t, 5.0, total.L2())
	assert.Equal(t, float32(4), total.Max)

	ledger.Drop(1)
	ledger.Drop(0)
	assert.False(t, ledger.Empty())
	ledger.Drop(2)
	assert.True(t, ledger.Empty())
}

func TestAnEditedEntryMustBeMeasuredAgain(t *testing.T) {
	ledger := clip.NewLedger(1)
	*ledger.Replace(0) = clip.Measure([]float32{1})
	assert.Equal(t, 2, ledger.MarkEdited(0, 2))
	assert.Equal(t, 5, ledger.MarkEdited(0, 3))
	assert.Equal(t, clip.Edited, ledger.State(0))
	assert.Panics(t, func() { ledger.Total() })

	*ledger.Replace(0) = clip.Measure([]float32{2})
	total := ledger.Total()
	assert.Equal(t, 2.0, total.L2())
	assert.Equal(t, 1, ledger.MarkEdited(0, 1))

	ledger.Reset()
	assert.Equal(t, clip.Absent, ledger.State(0))
	assert.Equal(t, 1, ledger.MarkEdited(0, 1))
}
