//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// LEVEL sets a vector to the levels, in V4 to V7, of the codes at the low end of some words, and shifts those out. It looks up
// bytes, so a code c becomes the four from 4c on.
#define LEVEL(words, v, n) \
	VAND  V20.B16, words.B16, v.B16; \
	VUSHR $4, words.S4, words.S4; \
	MUL4S(21, n, n); \
	VADD  V22.S4, v.S4, v.S4; \
	VTBL  v.B16, [V4.B16, V5.B16, V6.B16, V7.B16], v.B16

TEXT ·fromNF4NEON(SB), NOSPLIT, $0-56
	MOVD dst_base+0(FP), R0
	MOVD dst_len+8(FP), R4
	MOVD src_base+24(FP), R1
	MOVD levels+48(FP), R2
	CBZ  R4, done
	VLD1 (R2), [V16.S4, V17.S4, V18.S4, V19.S4]
	MOVW $15, R5
	VDUP R5, V20.S4
	MOVW $0x04040404, R5
	VDUP R5, V21.S4
	MOVW $0x03020100, R5
	VDUP R5, V22.S4

block:
	VLD1R.P 4(R1), [V0.S4]
	FMUL4S(0, 16, 4)
	FMUL4S(0, 17, 5)
	FMUL4S(0, 18, 6)
	FMUL4S(0, 19, 7)
	VLD1.P  32(R1), [V0.S4, V1.S4]

eight:
	LEVEL(V0, V2, 2)
	LEVEL(V1, V3, 3)
	VST1.P [V2.S4, V3.S4], 32(R0)
	SUB    $8, R4
	TST    $63, R4
	BNE    eight
	CBNZ   R4, block

done:
	RET
