//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

TEXT ·addVectors(SB), NOSPLIT, $0-72
	MOVD dst_base+0(FP), R0
	MOVD a_base+24(FP), R1
	MOVD b_base+48(FP), R2
	MOVD dst_len+8(FP), R3
	CBZ  R3, done

loop:
	VLD1.P 32(R1), [V0.S4, V1.S4]
	VLD1.P 32(R2), [V2.S4, V3.S4]
	FADD4S(2, 0, 0)
	FADD4S(3, 1, 1)
	VST1.P [V0.S4, V1.S4], 32(R0)
	SUBS   $8, R3
	BNE    loop

done:
	RET

// TAKE adds the squares of the values in v, which is register n, to two sums, and their magnitudes to those in most.
#define TAKE(v, n, low, high, most) \
	FCVTL_2D(n, 4); \
	FCVTL2_2D(n, 5); \
	VFMLA V4.D2, V4.D2, low.D2; \
	VFMLA V5.D2, V5.D2, high.D2; \
	FABS4S(n, n); \
	VUMAX v.S4, most.S4, most.S4

// V16 to V23 are the twin's 16 sums.
TEXT ·measureBlocks(SB), NOSPLIT, $0-52
	MOVD  squares_base+0(FP), R0
	MOVD  values_base+24(FP), R1
	MOVD  squares_len+8(FP), R2
	VMOVI $0, V6.B16
	VMOVI $0, V7.B16
	CBZ   R2, done

block:
	VMOVI $0, V16.B16
	VMOVI $0, V17.B16
	VMOVI $0, V18.B16
	VMOVI $0, V19.B16
	VMOVI $0, V20.B16
	VMOVI $0, V21.B16
	VMOVI $0, V22.B16
	VMOVI $0, V23.B16
	MOVD  $256, R3 // norm.Block

loop:
	VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]
	TAKE(V0, 0, V16, V17, V6)
	TAKE(V1, 1, V18, V19, V7)
	TAKE(V2, 2, V20, V21, V6)
	TAKE(V3, 3, V22, V23, V7)
	SUBS   $16, R3
	BNE    loop

	FADD2D(20, 16, 16)
	FADD2D(21, 17, 17)
	FADD2D(22, 18, 18)
	FADD2D(23, 19, 19)
	FADD2D(18, 16, 16)
	FADD2D(19, 17, 17)
	FADD2D(17, 16, 16)
	FADDP2D(16, 16)
	FMOVD.P F16, 8(R0)
	SUBS    $1, R2
	BNE     block

done:
	VUMAX V7.S4, V6.S4, V6.S4
	UMAXV4S(6, 6)
	VMOV  V6.S[0], R0
	MOVW  R0, largest+48(FP)
	RET
