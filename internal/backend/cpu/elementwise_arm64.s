//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// THREE_SLICES puts the bases of the arguments at R0 to R2, and the first one's length at R4.
#define THREE_SLICES \
	MOVD dst_base+0(FP), R0; \
	MOVD dst_len+8(FP), R4; \
	MOVD a_base+24(FP), R1; \
	MOVD b_base+48(FP), R2

#define LOAD_BOTH VLD1.P 16(R1), [V1.S4]; VLD1.P 16(R2), [V2.S4]

TEXT ·mulVectors(SB), NOSPLIT, $0-72
	THREE_SLICES
	EACH_VECTOR
	LOAD_BOTH
	FMUL4S(2, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	RET

TEXT ·gateVectors(SB), NOSPLIT, $0-72
	THREE_SLICES
	EACH_VECTOR
	LOAD_BOTH
	FCMLEZ4S(2, 2)
	BIC16B(2, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	RET

TEXT ·addReLUVectors(SB), NOSPLIT, $0-72
	THREE_SLICES
	EACH_VECTOR
	LOAD_BOTH
	FADD4S(2, 1, 1)
	FCMLEZ4S(1, 2)
	BIC16B(2, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	RET

TEXT ·scaleVectors(SB), NOSPLIT, $0-52
	MOVD dst_base+0(FP), R0
	MOVD dst_len+8(FP), R4
	MOVD x_base+24(FP), R1
	SPREAD(factor+48(FP), V2)
	EACH_VECTOR
	VLD1.P 16(R1), [V1.S4]
	FMUL4S(2, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	RET

TEXT ·softmaxGradVectors(SB), NOSPLIT, $0-52
	MOVD grad_base+0(FP), R0
	MOVD grad_len+8(FP), R4
	MOVD p_base+24(FP), R2
	SPREAD(mean+48(FP), V3)
	EACH_VECTOR
	VLD1   (R0), [V1.S4]
	VLD1.P 16(R2), [V2.S4]
	FSUB4S(3, 1, 1)
	FMUL4S(2, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	RET
