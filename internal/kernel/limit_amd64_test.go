//go:build !purego

package kernel

import (
	"reflect"
	"testing"

	"github.com/stretchr/testify/assert"
)

// A loop that is left out at start-up is its own twin, so no comparison of results would notice.
func TestLimitsAreVectorisedWithTheRest(t *testing.T) {
	replaced := func(chosen, twin any) bool {
		return reflect.ValueOf(chosen).Pointer() != reflect.ValueOf(twin).Pointer()
	}
	assert.Equal(t, replaced(add, addGo), replaced(gate, gateGo))
	assert.Equal(t, replaced(add, addGo), replaced(confine, confineGo))
}
