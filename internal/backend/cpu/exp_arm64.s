//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// The method and its numbers are those of gen/exp.go.
#define EXP_NUMBERS \
	NUMBER(-64.0, V16); \
	NUMBER(12583039.0, V17); \
	NUMBER(1.4426950408889634, V18); \
	NUMBER(0.693359375, V19); \
	NUMBER(-0.00021219444005469057, V20); \
	NUMBER(0.0013814574, V21); \
	NUMBER(0.00836874, V22); \
	NUMBER(0.04166839, V23); \
	NUMBER(0.16666521, V24); \
	NUMBER(0.49999994, V25); \
	NUMBER(1.0, V26)

// HORNER is to = coefficient + V1 * from.
#define HORNER(coefficient, from, to) MOV16B(coefficient, to); FMLA4S(1, from, to)

// EXP replaces V1 with its flushed exponential, and overwrites V2 to V5.
#define EXP \
	FCMGT4S(1, 16, 5); \
	MOV16B(17, 4); \
	FMLA4S(18, 1, 4); \
	FSUB4S(17, 4, 2); \
	FMLS4S(19, 2, 1); \
	FMLS4S(20, 2, 1); \
	VSHL $23, V4.S4, V4.S4; \
	HORNER(22, 21, 2); \
	HORNER(23, 2, 3); \
	HORNER(24, 3, 2); \
	HORNER(25, 2, 3); \
	HORNER(26, 3, 2); \
	HORNER(26, 2, 3); \
	FMUL4S(4, 3, 1); \
	BIC16B(5, 1, 1)

#define SWISH_NUMBERS \
	EXP_NUMBERS; \
	SPREAD(s_Linear+0(FP), V27); \
	SPREAD(s_Cubic+4(FP), V28); \
	NUMBER(128.0, V29); \
	NUMBER(3.0, V30)

// SIGMOID loads x to V6. It leaves x's saturated magnitude m in V7, Cubic*m in V8, and the curve's heights at m and -m in V2 and V1.
#define SIGMOID \
	VLD1.P 16(R1), [V6.S4]; \
	FABS4S(6, 7); \
	FMIN4S(29, 7, 7); \
	FMUL4S(28, 7, 8); \
	FNEG4S(27, 1); \
	FMLS4S(7, 8, 1); \
	FMUL4S(7, 1, 1); \
	EXP; \
	FADD4S(26, 1, 2); \
	FDIV4S(2, 26, 2); \
	FMUL4S(2, 1, 1)

// MIRROR leaves V1 where x is negative, and makes it 1 - V1 elsewhere.
#define MIRROR \
	FSUB4S(1, 26, 2); \
	FCMLTZ4S(6, 3); \
	VBIF V3.B16, V2.B16, V1.B16

TEXT ·expVectors(SB), NOSPLIT, $0-60
	MOVD dst_base+0(FP), R0
	MOVD dst_len+8(FP), R4
	MOVD x_base+24(FP), R1
	EXP_NUMBERS
	SPREAD(shift+48(FP), V27)
	SPREAD(factor+52(FP), V28)
	VEOR V0.B16, V0.B16, V0.B16
	EACH_VECTOR
	VLD1.P 16(R1), [V1.S4]
	FSUB4S(27, 1, 1)
	EXP
	FADD4S(1, 0, 0)
	FMUL4S(28, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	TOTAL(0)
	FMOVS F0, sum+56(FP)
	RET

// FMAXNM would make a NaN of a signalling one, so this compares.
TEXT ·greatestVectors(SB), NOSPLIT, $0-36
	MOVD x_base+0(FP), R1
	MOVD x_len+8(FP), R4
	SPREAD(least+24(FP), V0)
	EACH_VECTOR
	VLD1.P 16(R1), [V1.S4]
	FCMGT4S(0, 1, 2)
	VBIT   V2.B16, V1.B16, V0.B16
	NEXT_VECTOR
	FMAXNMV4S(0, 0)
	FMOVS F0, most+32(FP)
	RET

TEXT ·swishVectors(SB), NOSPLIT, $0-56
	MOVD dst_base+8(FP), R0
	MOVD dst_len+16(FP), R4
	MOVD x_base+32(FP), R1
	SWISH_NUMBERS
	EACH_VECTOR
	SIGMOID
	MIRROR
	FMUL4S(6, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	RET

TEXT ·swishGradVectors(SB), NOSPLIT, $0-80
	MOVD dst_base+8(FP), R0
	MOVD dst_len+16(FP), R4
	MOVD dy_base+32(FP), R2
	MOVD x_base+56(FP), R1
	SWISH_NUMBERS
	EACH_VECTOR
	SIGMOID
	FMUL4S(30, 8, 8)
	MOV16B(27, 3)
	FMLA4S(7, 8, 3)
	FMUL4S(2, 3, 3)
	FMUL4S(1, 3, 3)
	FMLS4S(7, 3, 1)
	MIRROR
	VLD1.P 16(R2), [V2.S4]
	FMUL4S(2, 1, 1)
	VST1.P [V1.S4], 16(R0)
	NEXT_VECTOR
	RET
