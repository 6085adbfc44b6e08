// Package cpu holds the inner loops of the CPU: single-threaded routines over slices.
//
// Each loop has a twin, in plain Go, that says what it computes and runs anywhere. Assembly replaces it at start-up,
// unless the build has the tag purego. On x86 with AVX2 and FMA that is so for every loop, and [Multiply] uses AVX-512
// where there is that; the program in gen generates both. On arm64 it is so for the optimizer's loops and Multiply.
// An exported function checks lengths, panicking on a mismatch, and then calls whichever was chosen; the assembly
// checks nothing.
//
// The loops that an optimizer's state passes through (the casts, [Add], [Measure], [Adam] and [SGD]) round
// each operation alike in all versions, so every processor gives the same bits, apart from which NaN
// arithmetic yields. The loops of a model's layers (such as [Multiply], [Groups], [Exp] and [GELU]) fuse
// products, order their sums and approximate functions as suits the processor: their bits depend on that, on
// values and on lengths, but never on addresses.
package cpu

import "fmt"

//go:generate go run -C gen . -part avx2 -out ../avx2_amd64.s
//go:generate go run -C gen . -part norms -out ../norms_amd64.s
//go:generate go run -C gen . -part avx512 -out ../avx512_amd64.s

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
