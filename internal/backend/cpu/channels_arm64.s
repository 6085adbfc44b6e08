//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// These take channels that come last, four at a time, and go down all the rows. R3 is where the channels start in a row and
// R7 where they are in the operands, R6 is a row's length, and all three are in bytes. V16 has the channels' means.
#define EACH_CHANNEL \
	MOVD s_Mean_base+16(FP), R8; \
	MOVD s_Mean_len+24(FP), R6; \
	LSL  $2, R6; \
	MOVD $0, R3; \
channel: \
	VLD1.P 16(R8), [V16.S4]

#define EACH_ROW \
	MOVD s_Rows+0(FP), R4; \
	MOVD R3, R7; \
row:

#define NEXT_ROW \
	ADD  R6, R7; \
	SUBS $1, R4; \
	BNE  row

#define NEXT_CHANNEL \
	ADD $16, R3; \
	CMP R6, R3; \
	BLT channel

// CENTRED loads x less its mean, from R1 to V1.
#define CENTRED LDRQ(1, 7, 1); FSUB4S(16, 1, 1)

#define CLEAR_SUMS VEOR V17.B16, V17.B16, V17.B16; VEOR V18.B16, V18.B16, V18.B16

// ADD_SUMS adds V17 and V18 to the channels' sums at R9 and R10.
#define ADD_SUMS \
	LDRQ(9, 3, 1); \
	LDRQ(10, 3, 2); \
	FADD4S(17, 1, 1); \
	FADD4S(18, 2, 2); \
	STRQ(1, 9, 3); \
	STRQ(2, 10, 3)

TEXT ·channelMomentsVectors(SB), NOSPLIT, $0-120
	MOVD sum_base+40(FP), R9
	MOVD squares_base+64(FP), R10
	MOVD x_Bytes_base+88(FP), R1
	EACH_CHANNEL
	CLEAR_SUMS
	EACH_ROW
	CENTRED
	FADD4S(1, 17, 17)
	FMLA4S(1, 1, 18)
	NEXT_ROW
	ADD_SUMS
	NEXT_CHANNEL
	RET

TEXT ·channelGradSumsVectors(SB), NOSPLIT, $0-152
	MOVD sum_base+40(FP), R9
	MOVD dot_base+64(FP), R10
	MOVD dy_Bytes_base+88(FP), R2
	MOVD x_Bytes_base+120(FP), R1
	EACH_CHANNEL
	CLEAR_SUMS
	EACH_ROW
	CENTRED
	LDRQ(2, 7, 2)
	FADD4S(2, 17, 17)
	FMLA4S(2, 1, 18)
	NEXT_ROW
	ADD_SUMS
	NEXT_CHANNEL
	RET

TEXT ·channelNormalizeVectors(SB), NOSPLIT, $0-152
	MOVD y_Bytes_base+40(FP), R0
	MOVD x_Bytes_base+72(FP), R1
	MOVD scale_base+104(FP), R9
	MOVD shift_base+128(FP), R10
	EACH_CHANNEL
	LDRQ(9, 3, 17)
	LDRQ(10, 3, 18)
	EACH_ROW
	CENTRED
	MOV16B(18, 0)
	FMLA4S(17, 1, 0)
	STRQ(0, 0, 7)
	NEXT_ROW
	NEXT_CHANNEL
	RET

TEXT ·channelInputGradVectors(SB), NOSPLIT, $0-208
	MOVD dx_Bytes_base+40(FP), R0
	MOVD dy_Bytes_base+72(FP), R2
	MOVD x_Bytes_base+104(FP), R1
	MOVD scale_base+136(FP), R9
	MOVD offset_base+160(FP), R10
	MOVD slope_base+184(FP), R11
	EACH_CHANNEL
	LDRQ(9, 3, 17)
	LDRQ(10, 3, 18)
	LDRQ(11, 3, 19)
	EACH_ROW
	CENTRED
	LDRQ(2, 7, 2)
	FNEG4S(18, 0)
	FMLA4S(17, 2, 0)
	FMLS4S(19, 1, 0)
	STRQ(0, 0, 7)
	NEXT_ROW
	NEXT_CHANNEL
	RET
