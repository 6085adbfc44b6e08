// Vector instructions that Go's assembler has no names for. They take the numbers of registers, in its order, with
// the destination last: FSUB4S(b, a, d) is d = a - b.

#define UNARY(op, a, d) WORD $(op | (a)<<5 | (d))
#define BINARY(op, b, a, d) WORD $(op | (b)<<16 | (a)<<5 | (d))

#define FADD4S(b, a, d) BINARY(0x4e20d400, b, a, d)
#define FSUB4S(b, a, d) BINARY(0x4ea0d400, b, a, d)
#define FMUL4S(b, a, d) BINARY(0x6e20dc00, b, a, d)
#define FDIV4S(b, a, d) BINARY(0x6e20fc00, b, a, d)
#define FMIN4S(b, a, d) BINARY(0x4ea0f400, b, a, d)
#define FMAX4S(b, a, d) BINARY(0x4e20f400, b, a, d)
#define FCMEQ4S(b, a, d) BINARY(0x4e20e400, b, a, d)
#define FCMGT4S(b, a, d) BINARY(0x6ea0e400, b, a, d)
#define FADDP4S(b, a, d) BINARY(0x6e20d400, b, a, d)
#define MUL4S(b, a, d) BINARY(0x4ea09c00, b, a, d)
#define FMLA4S(b, a, d) BINARY(0x4e20cc00, b, a, d) // d += a * b
#define FMLS4S(b, a, d) BINARY(0x4ea0cc00, b, a, d) // d -= a * b
#define BIC16B(b, a, d) BINARY(0x4e601c00, b, a, d) // d = a &^ b
#define MOV16B(a, d) BINARY(0x4ea01c00, a, a, d)
#define FCMLEZ4S(a, d) UNARY(0x6ea0d800, a, d)
#define FCMLTZ4S(a, d) UNARY(0x4ea0e800, a, d)
#define FMAXNMV4S(a, d) UNARY(0x6e30c800, a, d)
#define FSQRT4S(a, d) UNARY(0x6ea1f800, a, d)
#define FNEG4S(a, d) UNARY(0x6ea0f800, a, d)
#define FABS4S(a, d) UNARY(0x4ea0f800, a, d)
#define UMAXV4S(a, d) UNARY(0x6eb0a800, a, d)
#define SCVTF4S(a, d) UNARY(0x4e21d800, a, d)
#define FCVTNS4S(a, d) UNARY(0x4e21a800, a, d)

// These go between the first four bytes of a vector and its four integers.
#define SIGNED_BYTES(v) UNARY(0x0f08a400, v, v); UNARY(0x0f10a400, v, v)
#define UNSIGNED_BYTES(v) UNARY(0x2f08a400, v, v); UNARY(0x2f10a400, v, v)
#define TO_BYTES(v) UNARY(0x0e612800, v, v); UNARY(0x0e212800, v, v)

// These move a vector at the sum of two general registers.
#define LDRQ(base, index, v) BINARY(0x3ce06800, index, base, v)
#define STRQ(v, base, index) BINARY(0x3ca06800, index, base, v)

#define FADD2D(b, a, d) BINARY(0x4e60d400, b, a, d)
#define FADDP2D(a, d) UNARY(0x7e70d800, a, d)

// These convert between a whole vector and the low half of one, or with a 2 the high half.
#define FCVTL_4S(a, d) UNARY(0x0e217800, a, d)
#define FCVTL2_4S(a, d) UNARY(0x4e217800, a, d)
#define FCVTL_2D(a, d) UNARY(0x0e617800, a, d)
#define FCVTL2_2D(a, d) UNARY(0x4e617800, a, d)
#define FCVTN_4S(a, d) UNARY(0x0e216800, a, d)
#define FCVTN2_4S(a, d) UNARY(0x4e216800, a, d)

#define SPREAD(scalar, v) MOVWU scalar, R5; VDUP R5, v.S4

#define NUMBER(value, v) FMOVS $(value), F0; VDUP V0.S[0], v.S4

// TOTAL leaves the sum of a vector's lanes in each.
#define TOTAL(v) FADDP4S(v, v, v); FADDP4S(v, v, v)

// EACH_VECTOR starts a loop over R4 values, a multiple of four, and NEXT_VECTOR ends it.
#define EACH_VECTOR B test; loop:
#define NEXT_VECTOR test: SUBS $4, R4; BGE loop

// FMLALANE is d += a * b[lane].
#define FMLALANE(b, lane, a, d) BINARY(0x4f801000 | ((lane)&1)<<21 | ((lane)>>1)<<11, b, a, d)
