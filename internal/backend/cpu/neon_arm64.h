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

// FMLALANE is d += a * b[lane].
#define FMLALANE(b, lane, a, d) BINARY(0x4f801000 | ((lane)&1)<<21 | ((lane)>>1)<<11, b, a, d)
