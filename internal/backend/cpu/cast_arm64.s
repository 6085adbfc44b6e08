//go:build !purego

#include "textflag.h"
#include "neon_arm64.h"

// BFLOAT rounds the float32 values in v, which is register n, and leaves the results in their upper halves.
#define BFLOAT(v, n) \
	VUSHR $16, v.S4, V2.S4; \
	VAND  V16.B16, V2.B16, V2.B16; \
	VADD  V17.S4, V2.S4, V2.S4; \
	VADD  v.S4, V2.S4, V2.S4; \
	FCMEQ4S(n, n, 3); \
	VORR  V18.B16, v.B16, v.B16; \
	VBIT  V3.B16, V2.B16, v.B16

TEXT ·toBFloat16NEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	CBZ  R2, done
	MOVW $1, R3
	VDUP R3, V16.S4
	MOVW $0x7fff, R3
	VDUP R3, V17.S4
	MOVW $(1<<22), R3 // a NaN's quiet bit
	VDUP R3, V18.S4

loop:
	VLD1.P 32(R1), [V0.S4, V1.S4]
	BFLOAT(V0, 0)
	BFLOAT(V1, 1)
	VUZP2  V1.H8, V0.H8, V0.H8
	VST1.P [V0.H8], 16(R0)
	SUBS   $8, R2
	BNE    loop

done:
	RET

TEXT ·fromBFloat16NEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	CBZ  R2, done
	VEOR V3.B16, V3.B16, V3.B16

loop:
	VLD1.P 16(R1), [V2.H8]
	VZIP1  V2.H8, V3.H8, V0.H8
	VZIP2  V2.H8, V3.H8, V1.H8
	VST1.P [V0.S4, V1.S4], 32(R0)
	SUBS   $8, R2
	BNE    loop

done:
	RET

TEXT ·toFloat16NEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	CBZ  R2, done

loop:
	VLD1.P 32(R1), [V0.S4, V1.S4]
	FCVTN_4S(0, 2)
	FCVTN2_4S(1, 2)
	VST1.P [V2.H8], 16(R0)
	SUBS   $8, R2
	BNE    loop

done:
	RET

TEXT ·fromFloat16NEON(SB), NOSPLIT, $0-48
	MOVD dst_base+0(FP), R0
	MOVD src_base+24(FP), R1
	MOVD src_len+32(FP), R2
	CBZ  R2, done

loop:
	VLD1.P 16(R1), [V2.H8]
	FCVTL_4S(2, 0)
	FCVTL2_4S(2, 1)
	VST1.P [V0.S4, V1.S4], 32(R0)
	SUBS   $8, R2
	BNE    loop

done:
	RET
