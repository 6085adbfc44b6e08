//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

#define CONSTANT(bits, v) MOVW $bits, R5; VDUP R5, v.S4

// SET_SCALE stores the scale of the block at to, whose lanes' largest magnitudes are in register n and whose largest code is
// the float32 of some bits. It moves on to the block's codes, and leaves the scale's inverse in all lanes of register n.
#define SET_SCALE(n, f, v, bits, to) \
	UMAXV4S(n, n); \
	MOVW    $bits, R5; \
	FMOVS   R5, F0; \
	FDIVS   F0, f, f; \
	FMOVS.P f, 4(to); \
	FMAXS   F30, f, f; \
	FDIVS   f, F31, f; \
	VDUP    v.S[0], v.S4

// adam8NEON keeps a block's new means and roots on the stack until it knows the largest.
TEXT ·adam8NEON(SB), NOSPLIT, $512-136
	MOVD master_base+40(FP), R0
	MOVD grad_base+64(FP), R1
	MOVD mean_base+88(FP), R2
	MOVD variance_base+112(FP), R3
	MOVD master_len+48(FP), R4
	CBZ  R4, done
	SPREAD(s_Limit+0(FP), V16)
	FNEG4S(16, 17)
	SPREAD(s_Beta1+4(FP), V18)
	SPREAD(s_Beta2+8(FP), V19)
	SPREAD(s_MeanGain+12(FP), V20)
	SPREAD(s_RootGain+16(FP), V21)
	SPREAD(s_Shrink+20(FP), V22)
	SPREAD(s_Eps+24(FP), V23)
	SPREAD(s_StepSize+28(FP), V24)
	SPREAD(s_Dither+32(FP), V25)
	CONSTANT(0x5f000000, V27) // highestRoot
	CONSTANT(0x80000000, V28)
	CONSTANT(1, V29)
	CONSTANT(0x00800000, V30) // leastScale
	CONSTANT(0x3f800000, V31) // 1

block:
	VLD1R (R2), [V8.S4]
	VLD1R (R3), [V9.S4]
	FMUL4S(18, 8, 8)
	FMUL4S(9, 9, 9)
	FMUL4S(19, 9, 9)
	VEOR  V10.B16, V10.B16, V10.B16
	VEOR  V11.B16, V11.B16, V11.B16
	MOVD  $moments-512(SP), R6
	MOVD  $4, R7

update:
	VLD1.P 16(R1), [V1.S4]
	FMIN4S(16, 1, 1)
	FMAX4S(17, 1, 1)

	FMOVS (R2)(R7), F2
	SIGNED_BYTES(2)
	SCVTF4S(2, 2)
	FABS4S(2, 4)
	FMUL4S(4, 2, 2)
	FMUL4S(8, 2, 2)
	FMUL4S(20, 1, 4)
	FADD4S(4, 2, 2)
	FABS4S(2, 4)
	FMAX4S(4, 10, 10)

	FMOVS (R3)(R7), F3
	UNSIGNED_BYTES(3)
	SCVTF4S(3, 3)
	FMUL4S(3, 3, 3)
	FMUL4S(9, 3, 3)
	FMUL4S(21, 1, 1)
	FMUL4S(1, 1, 1)
	FADD4S(1, 3, 3)
	FSQRT4S(3, 4)
	FMIN4S(27, 4, 3)
	FMAX4S(3, 11, 11)
	VST1.P [V2.S4, V3.S4], 32(R6)

	VLD1   (R0), [V0.S4]
	FADD4S(23, 4, 4)
	FDIV4S(4, 2, 2)
	FMUL4S(24, 2, 2)
	FMUL4S(22, 0, 0)
	FSUB4S(2, 0, 0)
	VST1.P [V0.S4], 16(R0)

	ADD $4, R7
	CMP $68, R7
	BNE update

	SET_SCALE(10, F10, V10, 0x467c0400, R2) // largestMean
	SET_SCALE(11, F11, V11, 0x437f0000, R3) // largestRoot
	MOVD $moments-512(SP), R6
	MOVD $16, R7

encode:
	VLD1.P  32(R6), [V4.S4, V5.S4]
	FABS4S(4, 2)
	FMUL4S(10, 2, 2)
	FSQRT4S(2, 2)
	FADD4S(25, 2, 2)
	VBIT    V28.B16, V4.B16, V2.B16
	FCVTNS4S(2, 2)
	TO_BYTES(2)
	FMOVS.P F2, 4(R2)

	FMUL4S(11, 5, 3)
	FADD4S(25, 3, 3)
	FCVTNS4S(3, 3)
	VUMIN   V29.S4, V5.S4, V5.S4
	VUMAX   V5.S4, V3.S4, V3.S4
	TO_BYTES(3)
	FMOVS.P F3, 4(R3)

	SUBS $1, R7
	BNE  encode

	SUBS $64, R4
	BNE  block

done:
	RET
