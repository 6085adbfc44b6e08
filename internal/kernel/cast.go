package kernel

import "math"

// ToBFloat16 rounds src to nearest, ties to even.
func ToBFloat16(dst []uint16, src []float32) {
	for i, v := range src {
		bits := math.Float32bits(v)
		if v != v {
			dst[i] = uint16(bits>>16) | 0x40
			continue
		}
		dst[i] = uint16((bits + 0x7fff + bits>>16&1) >> 16)
	}
}

// FromBFloat16 widens src, exactly.
func FromBFloat16(dst []float32, src []uint16) {
	for i, v := range src {
		dst[i] = math.Float32frombits(uint32(v) << 16)
	}
}

// ToFloat16 rounds src to nearest, ties to even.
func ToFloat16(dst []uint16, src []float32) {
	for i, v := range src {
		bits := math.Float32bits(v)
		sign, size := uint16(bits>>16)&0x8000, bits&0x7fffffff
		switch {
		case size > 0x7f800000:
			dst[i] = sign | 0x7e00 | uint16(size>>13)&0x3ff
		case size >= 0x47800000:
			dst[i] = sign | 0x7c00
		case size < 0x38800000:
			dst[i] = sign | uint16(math.Float32bits(math.Float32frombits(size)+0.5))
		default:
			dst[i] = sign | uint16((size-112<<23+0xfff+size>>13&1)>>13)
		}
	}
}

// FromFloat16 widens src, exactly.
func FromFloat16(dst []float32, src []uint16) {
	for i, v := range src {
		sign, size := uint32(v&0x8000)<<16, uint32(v&0x7fff)
		switch {
		case size > 0x7c00:
			size = 0x7fc00000 | size<<13
		case size == 0x7c00:
			size = 0x7f800000
		case size < 0x400:
			size = math.Float32bits(float32(size) * 0x1p-24)
		default:
			size = size<<13 + 112<<23
		}
		dst[i] = math.Float32frombits(sign | size)
	}
}
