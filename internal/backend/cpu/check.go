package cpu

import "fmt"

// checkLengths panics unless each of lengths is n.
func checkLengths(n int, lengths ...int) {
	for _, length := range lengths {
		if length != n {
			panicLength(length, n)
		}
	}
}

// panicLength is apart so that checkLengths can be inlined.
//
//go:noinline
func panicLength(got, want int) {
	panic(fmt.Sprintf("kernel: an operand has %d elements, not %d", got, want))
}
