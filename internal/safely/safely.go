// Package safely calls users' functions, so that a panic on one rank can be reported to the others.
package safely

import (
	"fmt"
	"runtime/debug"
)

// Call returns f's error, or its panic as an error that ends with the stack.
func Call(f func() error) (err error) {
	defer func() {
		if cause := recover(); cause != nil {
			err = fmt.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	return f()
}
