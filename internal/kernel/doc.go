// Package kernel holds the inner loops of the CPU: single-threaded routines over slices.
//
// Each loop is written twice. Its twin, in plain Go, says what it computes and runs anywhere. Its AVX2
// version, which the program in gen generates, replaces the twin at start-up on a processor that has
// AVX2 and FMA, unless the build has the tag purego. An exported function checks lengths, panicking on a
// mismatch, and then calls whichever was chosen; the assembly checks nothing.
//
// The loops that an optimizer's state passes through (the casts, [Add], [Measure], [Adam] and [SGD]) round
// each operation alike in both versions, so every processor gives the same bits, apart from which NaN
// arithmetic yields. The loops of a model's layers (such as [Multiply], [Groups], [Exp] and [GELU]) fuse
// products, order their sums and approximate functions as suits the processor: their bits depend on that, on
// values and on lengths, but never on addresses.
package kernel

//go:generate go run -C gen . -part avx2 -out ../avx2_amd64.s
//go:generate go run -C gen . -part norms -out ../norms_amd64.s
//go:generate go run -C gen . -part avx512 -out ../avx512_amd64.s
