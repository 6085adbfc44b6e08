//go:build !purego

package cpu

import "golang.org/x/sys/cpu"

var hasAVX512 = hasAVX2 && cpu.X86.HasAVX512F && cpu.X86.HasAVX512DQ

// multiplyAVX512 has the bits of multiplyAVX2. Wider vectors do little for the other loops, which wait for memory.
func multiplyAVX512(p Product, width, perTile int)
