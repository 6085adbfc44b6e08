//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// A square lies in the top left corner of V0 to V15, which are four rows of four. Each of these multiplies one line of it by a
// transform's matrix, in place. V16 is a half.
#define FROM_INPUTS(a, b, c, d) FSUB4S(c, a, a); FSUB4S(b, d, d); FADD4S(c, b, 17); FSUB4S(b, c, c); MOV16B(17, b)
#define FROM_TAPS(a, b, c, d) MOV16B(c, d); FADD4S(c, a, 17); FSUB4S(b, 17, c); FADD4S(b, 17, b); FMUL4S(16, b, b); FMUL4S(16, c, c)
#define FROM_OUTPUTS(a, b, c, d) MOV16B(b, d); FSUB4S(b, a, c); FADD4S(b, a, b)
#define TO_TAPS(a, b, c, d) FADD4S(c, b, 17); FSUB4S(c, b, b); FMUL4S(16, b, b); FMUL4S(16, 17, 17); FADD4S(17, a, a); FADD4S(d, 17, c)
#define TO_OUTPUTS(a, b, c, d) FADD4S(b, a, a); FADD4S(c, a, a); FSUB4S(c, b, b); FADD4S(d, b, b)

// BOTH_WAYS applies one of those to the columns and then the rows, and goes on to store them.
#define BOTH_WAYS(line) \
	line(0, 4, 8, 12); line(1, 5, 9, 13); line(2, 6, 10, 14); line(3, 7, 11, 15); \
	line(0, 1, 2, 3); line(4, 5, 6, 7); line(8, 9, 10, 11); line(12, 13, 14, 15); \
	B store

// NEXT sets R9 to the address in R7 of the next offset in the table at R8.
#define NEXT MOVD.P 8(R8), R9; ADD R9<<2, R7, R9
#define LOAD(f) NEXT; FMOVQ (R9), f
#define STORE(f) NEXT; FMOVQ f, (R9)

// LINE moves those of a row's elements that a square with the side in R10 has, and SQUARE those of its rows.
#define LINE(move, a, b, c, d) move(a); move(b); CMP $3, R10; BLT 8(PC); move(c); BEQ 4(PC); move(d)
#define SQUARE(move, end) \
	LINE(move, F0, F1, F2, F3); LINE(move, F4, F5, F6, F7); BLT end; LINE(move, F8, F9, F10, F11); BEQ end; LINE(move, F12, F13, F14, F15)

TEXT ·transformSquares(SB), NOSPLIT, $0-168
	MOVD t+0(FP), R0
	MOVD dst_Rows_base+48(FP), R1
	MOVD dst_Rows_len+56(FP), R2
	MOVD src_Rows_base+120(FP), R3
	NUMBER(0.5, V16)

row:
	MOVD   dst_Data_base+24(FP), R4
	MOVD   src_Data_base+96(FP), R5
	MOVD.P 8(R1), R9
	ADD    R9<<2, R4
	MOVD.P 8(R3), R9
	ADD    R9<<2, R5
	MOVD   $0, R6

vector:
	ADD  R6, R5, R7
	MOVD src_Cols_base+144(FP), R8
	MOVD from+16(FP), R10
	SQUARE(LOAD, loaded)

loaded:
	CBZ R0, fromInputs
	CMP $2, R0
	BLT fromTaps
	BEQ fromOutputs
	CMP $3, R0
	BEQ toTaps
	BOTH_WAYS(TO_OUTPUTS)

toTaps:
	BOTH_WAYS(TO_TAPS)

fromOutputs:
	BOTH_WAYS(FROM_OUTPUTS)

fromTaps:
	BOTH_WAYS(FROM_TAPS)

fromInputs:
	BOTH_WAYS(FROM_INPUTS)

store:
	ADD  R6, R4, R7
	MOVD dst_Cols_base+72(FP), R8
	MOVD to+8(FP), R10
	SQUARE(STORE, stored)

stored:
	ADD  $16, R6
	CMP  $64, R6 // the bytes of TileCols
	BLT  vector
	SUBS $1, R2
	BNE  row
	RET
