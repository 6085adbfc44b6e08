//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// ORIGINS turns the next two of the rows' offsets into addresses.
#define ORIGINS(a, b) \
	LDP.P 16(R2), (a, b); \
	ADD   a<<2, R1, a; \
	ADD   b<<2, R1, b

// PAIR copies the column at offset R1 of two rows.
#define PAIR(a, b, to) \
	MOVWU (a)(R1<<2), R11; \
	MOVWU (b)(R1<<2), R12; \
	STPW  (R11, R12), to(R0)

TEXT ·gatherRows(SB), NOSPLIT, $0-96
	MOVD dst_base+0(FP), R0
	MOVD data_base+24(FP), R1
	MOVD rows_base+48(FP), R2
	MOVD cols_base+72(FP), R3
	MOVD cols_len+80(FP), R4
	ORIGINS(R5, R6)
	ORIGINS(R7, R8)
	ORIGINS(R9, R10)

loop:
	MOVD.P 8(R3), R1
	PAIR(R5, R6, 0)
	PAIR(R7, R8, 8)
	PAIR(R9, R10, 16)
	ADD    $32, R0
	SUBS   $1, R4
	BNE    loop
	RET

#define CLEAR(a, b, c, d) VMOVI $0, a.B16; VMOVI $0, b.B16; VMOVI $0, c.B16; VMOVI $0, d.B16

// ROW adds V0 to V3, times one lane of left, to the four registers from sums on.
#define ROW(left, lane, sums) \
	FMLALANE(left, lane, 0, sums); \
	FMLALANE(left, lane, 1, sums+1); \
	FMLALANE(left, lane, 2, sums+2); \
	FMLALANE(left, lane, 3, sums+3)

#define STORE(sums) \
	VLD1 (R2), [V0.S4, V1.S4, V2.S4, V3.S4]; \
	FADD4S(sums, 0, 0); \
	FADD4S(sums+1, 1, 1); \
	FADD4S(sums+2, 2, 2); \
	FADD4S(sums+3, 3, 3); \
	VST1 [V0.S4, V1.S4, V2.S4, V3.S4], (R0); \
	ADD  R3<<2, R2; \
	ADD  R1<<2, R0

// V8 to V31 are the tile's sums, four to a row.
TEXT ·multiplyTile(SB), NOSPLIT, $0-120
	MOVD left_base+64(FP), R0
	MOVD right_base+88(FP), R1
	MOVD depth+112(FP), R2
	CLEAR(V8, V9, V10, V11)
	CLEAR(V12, V13, V14, V15)
	CLEAR(V16, V17, V18, V19)
	CLEAR(V20, V21, V22, V23)
	CLEAR(V24, V25, V26, V27)
	CLEAR(V28, V29, V30, V31)

loop:
	VLD1.P 64(R1), [V0.S4, V1.S4, V2.S4, V3.S4]
	VLD1.P 32(R0), [V4.S4, V5.S4]
	ROW(4, 0, 8)
	ROW(4, 1, 12)
	ROW(4, 2, 16)
	ROW(4, 3, 20)
	ROW(5, 0, 24)
	ROW(5, 1, 28)
	SUBS   $1, R2
	BNE    loop

	MOVD dst_Data_base+0(FP), R0
	MOVD dst_Pitch+24(FP), R1
	MOVD src_Data_base+32(FP), R2
	MOVD src_Pitch+56(FP), R3
	STORE(8)
	STORE(12)
	STORE(16)
	STORE(20)
	STORE(24)
	STORE(28)
	RET
