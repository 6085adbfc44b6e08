package nccl

import (
	"testing"
	"time"
)

// SetPatience changes, for one test, how long NCCL may take.
func SetPatience(t *testing.T, limit time.Duration) {
	before := patience
	patience = limit
	t.Cleanup(func() { patience = before })
}
