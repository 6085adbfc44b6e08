//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// GRADIENT loads weights to V0, and leaves clamp(grad*Scale, -Limit, Limit) + L2*w in V1. It needs those three
// scalars in V16 to V18, and -Limit in V19.
#define GRADIENT \
	VLD1   (R0), [V0.S4]; \
	VLD1.P 16(R1), [V1.S4]; \
	FMUL4S(16, 1, 1); \
	FMIN4S(17, 1, 1); \
	FMAX4S(19, 1, 1); \
	FMUL4S(0, 18, 2); \
	FADD4S(2, 1, 1)

// ADAM_SCALARS spreads the argument s for GRADIENT, MOMENTS and DESCEND.
#define ADAM_SCALARS \
	SPREAD(s_Scale+0(FP), V16); \
	SPREAD(s_Limit+4(FP), V17); \
	SPREAD(s_L2+8(FP), V18); \
	FNEG4S(17, 19); \
	SPREAD(s_Shrink+12(FP), V20); \
	SPREAD(s_Beta1Complement+16(FP), V21); \
	SPREAD(s_Beta2+20(FP), V22); \
	SPREAD(s_Beta2Complement+24(FP), V23); \
	SPREAD(s_InvSqrtCorrection2+28(FP), V24); \
	SPREAD(s_Eps+32(FP), V25); \
	SPREAD(s_StepSize+36(FP), V26)

// MOMENTS updates the means at R2 and the variances at R3 by the gradient in V1, and leaves them in V2 and V3.
#define MOMENTS \
	VLD1   (R3), [V3.S4]; \
	FMUL4S(22, 3, 3); \
	FMUL4S(1, 23, 2); \
	FMUL4S(1, 2, 2); \
	FADD4S(2, 3, 3); \
	VST1.P [V3.S4], 16(R3); \
	VLD1   (R2), [V2.S4]; \
	FSUB4S(2, 1, 1); \
	FMUL4S(21, 1, 1); \
	FADD4S(1, 2, 2); \
	VST1.P [V2.S4], 16(R2)

// DESCEND steps the weights in V0 by the moments in V2 and V3, and stores them at R0.
#define DESCEND \
	FSQRT4S(3, 3); \
	FMUL4S(24, 3, 3); \
	FADD4S(25, 3, 3); \
	FDIV4S(3, 2, 2); \
	FMUL4S(2, 26, 2); \
	FMUL4S(20, 0, 0); \
	FSUB4S(2, 0, 0); \
	VST1.P [V0.S4], 16(R0)

TEXT ·adamVectors(SB), NOSPLIT, $0-136
	MOVD master_base+40(FP), R0
	MOVD grad_base+64(FP), R1
	MOVD mean_base+88(FP), R2
	MOVD variance_base+112(FP), R3
	MOVD master_len+48(FP), R4
	CBZ  R4, done
	ADAM_SCALARS

loop:
	GRADIENT
	MOMENTS
	DESCEND
	SUBS $4, R4
	BNE  loop

done:
	RET

TEXT ·amsgradVectors(SB), NOSPLIT, $0-160
	MOVD master_base+40(FP), R0
	MOVD grad_base+64(FP), R1
	MOVD mean_base+88(FP), R2
	MOVD variance_base+112(FP), R3
	MOVD peak_base+136(FP), R6
	MOVD master_len+48(FP), R4
	CBZ  R4, done
	ADAM_SCALARS

loop:
	GRADIENT
	MOMENTS

	// The peak replaces each variance that is not above it. FMAX would let a NaN variance through.
	VLD1   (R6), [V4.S4]
	FCMGT4S(4, 3, 1)
	VBIF   V1.B16, V4.B16, V3.B16
	VST1.P [V3.S4], 16(R6)

	DESCEND
	SUBS $4, R4
	BNE  loop

done:
	RET

TEXT ·sgdVectors(SB), NOSPLIT, $0-104
	MOVD  master_base+32(FP), R0
	MOVD  grad_base+56(FP), R1
	MOVD  velocity_base+80(FP), R2
	MOVD  velocity_len+88(FP), R3
	MOVD  master_len+40(FP), R4
	MOVBU s_Nesterov+24(FP), R6
	CBZ   R4, done
	SPREAD(s_Scale+0(FP), V16)
	SPREAD(s_Limit+4(FP), V17)
	SPREAD(s_L2+8(FP), V18)
	FNEG4S(17, 19)
	SPREAD(s_Momentum+12(FP), V20)
	SPREAD(s_DampeningComplement+16(FP), V22)
	SPREAD(s_LR+20(FP), V21)

loop:
	GRADIENT
	CBZ    R3, descend
	VLD1   (R2), [V2.S4]
	FMUL4S(20, 2, 2)
	FMUL4S(1, 22, 3)
	FADD4S(3, 2, 2)
	VST1.P [V2.S4], 16(R2)
	CBNZ   R6, nesterov
	VMOV   V2.B16, V1.B16
	B      descend

nesterov:
	FMUL4S(2, 20, 2)
	FADD4S(2, 1, 1)

descend:
	FMUL4S(1, 21, 1)
	FSUB4S(1, 0, 0)
	VST1.P [V0.S4], 16(R0)
	SUBS   $4, R4
	BNE    loop

done:
	RET
