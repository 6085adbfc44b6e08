package nccl

import (
	"testing"
	"time"
)

// SetTimeout changes, for one test, how long NCCL may take.
func SetTimeout(t *testing.T, limit time.Duration) {
	before := timeout
	timeout = limit
	t.Cleanup(func() { timeout = before })
}
