//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// LOCATE sets p to the address in data of the offset that is at an index of a table.
#define LOCATE(data, table, index, p) MOVD (table)(index<<3), p; ADD p<<2, data, p

// A run's last vector may overlap the one before.
TEXT ·copyRunsNEON(SB), NOSPLIT, $0-152
	MOVD dst_Data_base+0(FP), R0
	MOVD dst_Rows_base+24(FP), R1
	MOVD dst_Rows_len+32(FP), R2
	MOVD dst_Cols_base+48(FP), R3
	MOVD dst_Cols_len+56(FP), R4
	MOVD src_Data_base+72(FP), R5
	MOVD src_Rows_base+96(FP), R6
	MOVD src_Cols_base+120(FP), R7
	MOVD width+144(FP), R8
	LSL  $2, R8, R9
	SUB  $16, R9
	MOVD $0, R10

row:
	LOCATE(R0, R1, R10, R11)
	LOCATE(R5, R6, R10, R12)
	MOVD $0, R13

run:
	LOCATE(R11, R3, R13, R14)
	LOCATE(R12, R7, R13, R15)
	MOVD $0, R19

vector:
	LDRQ(15, 19, 0)
	STRQ(0, 14, 19)
	ADD   $16, R19
	CMP   R9, R19
	BLT   vector
	LDRQ(15, 9, 0)
	STRQ(0, 14, 9)
	ADD   R8, R13
	CMP   R4, R13
	BLT   run
	ADD   $1, R10
	CMP   R2, R10
	BLT   row
	RET

// COVER moves an index on by four, but no further than last, and goes back to a label unless it was there already.
#define COVER(index, last, label) \
	CMP  last, index; \
	BEQ  5(PC); \
	ADD  $4, index; \
	CMP  last, index; \
	CSEL GT, last, index, index; \
	B    label

// ROW_OF sets p to the address in data of the offset that is so many bytes after R12.
#define ROW_OF(data, skip, p) MOVD skip(R12), p; ADD p<<2, data, p

TEXT ·transposeNEON(SB), NOSPLIT, $0-96
	MOVD dst_base+0(FP), R0
	MOVD dstRows_base+24(FP), R1
	MOVD dstRows_len+32(FP), R2
	MOVD src_base+48(FP), R3
	MOVD srcRows_base+72(FP), R4
	MOVD srcRows_len+80(FP), R5
	SUB  $4, R2
	SUB  $4, R5
	MOVD $0, R6

rows:
	ADD R6<<3, R4, R12
	ROW_OF(R3, 0, R8)
	ROW_OF(R3, 8, R9)
	ROW_OF(R3, 16, R10)
	ROW_OF(R3, 24, R11)
	ADD  R6<<2, R0, R14
	MOVD $0, R7

square:
	LSL   $2, R7, R13
	LDRQ(8, 13, 0)
	LDRQ(9, 13, 1)
	LDRQ(10, 13, 2)
	LDRQ(11, 13, 3)

	// Two perfect shuffles transpose four by four.
	VZIP1 V2.S4, V0.S4, V4.S4
	VZIP2 V2.S4, V0.S4, V5.S4
	VZIP1 V3.S4, V1.S4, V6.S4
	VZIP2 V3.S4, V1.S4, V7.S4
	VZIP1 V6.S4, V4.S4, V0.S4
	VZIP2 V6.S4, V4.S4, V1.S4
	VZIP1 V7.S4, V5.S4, V2.S4
	VZIP2 V7.S4, V5.S4, V3.S4
	ADD   R7<<3, R1, R12
	ROW_OF(R14, 0, R13)
	FMOVQ F0, (R13)
	ROW_OF(R14, 8, R13)
	FMOVQ F1, (R13)
	ROW_OF(R14, 16, R13)
	FMOVQ F2, (R13)
	ROW_OF(R14, 24, R13)
	FMOVQ F3, (R13)
	COVER(R7, R2, square)
	COVER(R6, R5, rows)
	RET
