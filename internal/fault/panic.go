package fault

import (
	"fmt"
	"runtime/debug"
)

// Recover calls f, a function of a user, so that a panic on one rank can be reported to the others.
// It returns f's error, or its panic as an error that ends with the stack.
func Recover(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return f()
}
