//go:build !purego

package cpu

import "testing"

func TestAVX512MultipliesToTheBitsOfAVX2(t *testing.T) {
	if !hasAVX512 {
		t.Skip("the processor has no AVX-512")
	}
	compareMultiply(t, multiplyAVX512, multiplyAVX2, anyValues)
}
