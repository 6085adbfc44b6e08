package cpu

import "math"

// lanes is the number of float32 values in a vector.
const lanes = 8

// ToBFloat16 rounds src to nearest, ties to even. A NaN stays a NaN.
func ToBFloat16(dst []uint16, src []float32) { cast(dst, src, toBFloat16, toBFloat16Go) }

// FromBFloat16 widens src, exactly.
func FromBFloat16(dst []float32, src []uint16) { cast(dst, src, fromBFloat16, fromBFloat16Go) }

// ToFloat16 rounds src to nearest, ties to even. A NaN stays a NaN.
func ToFloat16(dst []uint16, src []float32) { cast(dst, src, toFloat16, toFloat16Go) }

// FromFloat16 widens src, exactly.
func FromFloat16(dst []float32, src []uint16) { cast(dst, src, fromFloat16, fromFloat16Go) }

// cast leaves the last few values to the twin, since neither AVX2 nor NEON can mask 16-bit elements.
func cast[To, From any](dst []To, src []From, body, tail func([]To, []From)) {
	checkLengths(len(src), len(dst))
	whole := len(src) - len(src)%lanes
	body(dst[:whole], src[:whole])
	tail(dst[whole:], src[whole:])
}

func toBFloat16Go(dst []uint16, src []float32) {
	for i, v := range src {
		bits := math.Float32bits(v)
		if bits&^signBit > infinityBits {
			// Rounding could carry a NaN's payload away, and leave an infinity or a zero.
			dst[i] = uint16((bits | quietBit) >> 16)
			continue
		}
		dst[i] = uint16(shiftToEven(bits, 16))
	}
}

func fromBFloat16Go(dst []float32, src []uint16) {
	for i, v := range src {
		dst[i] = math.Float32frombits(uint32(v) << 16)
	}
}

const (
	signBit      = 1 << 31
	infinityBits = 0xff << 23
	quietBit     = 1 << 22

	halfSign     = 1 << 15
	halfInfinity = 0x1f << 10
	halfNormal   = 1 << 10          // the least normal float16, 2^-14
	halfShift    = 13               // the bits of significand that float16 lacks
	halfRebias   = (127 - 15) << 23 // the difference of the exponents' biases
)

func toFloat16Go(dst []uint16, src []float32) {
	for i, v := range src {
		bits := math.Float32bits(v)
		size := bits &^ signBit
		switch {
		case size > infinityBits:
			size = (size | quietBit) >> halfShift &^ halfSign
		case size < halfNormal<<halfShift+halfRebias:
			// The last place of 0.5 is worth 2^-24, as a subnormal float16's is: the addition rounds to it.
			size = math.Float32bits(math.Float32frombits(size) + 0.5)
		default:
			size = min(shiftToEven(size-halfRebias, halfShift), halfInfinity)
		}
		dst[i] = uint16(bits>>16)&halfSign | uint16(size)
	}
}

func fromFloat16Go(dst []float32, src []uint16) {
	for i, v := range src {
		size := uint32(v &^ halfSign)
		switch {
		case size > halfInfinity:
			size = size<<halfShift | infinityBits | quietBit
		case size == halfInfinity:
			size = infinityBits
		case size < halfNormal:
			size = math.Float32bits(float32(size) * 0x1p-24)
		default:
			size = size<<halfShift + halfRebias
		}
		dst[i] = math.Float32frombits(uint32(v&halfSign)<<16 | size)
	}
}

// shiftToEven divides bits by 2^by, rounding to nearest with ties to even.
func shiftToEven(bits uint32, by uint) uint32 {
	return (bits + 1<<(by-1) - 1 + bits>>by&1) >> by
}
