package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
)

// A MapFunc is a function of single elements: a, b and c from a Map's buffers, with its Alpha and Beta.
type MapFunc uint8

// The functions. Where NaN is not mentioned, it passes through.
const (
	MapAdd       MapFunc = iota // a + b
	MapSub                      // a - b
	MapMul                      // a * b
	MapScale                    // a * Alpha
	MapShift                    // a + Alpha
	MapSign                     // -1, 0 or 1; 0 for NaN and infinities
	MapGate                     // 0 where b <= 0, otherwise a
	MapClamp                    // min(max(a, Alpha), Beta)
	MapClampGrad                // a where Alpha <= b <= Beta, otherwise 0
	MapMax                      // max(a, b)
	MapMin                      // min(a, b)
	MapMaxGrad                  // 0 where b < c, a/2 where they are equal, otherwise a
)

// Map sets each element of Dst to a function of the same elements of A, B and C.
type Map struct {
	Func         MapFunc
	Dst, A, B, C device.Buffer
	Alpha, Beta  float32
}

// Run implements driver.Kernel.
func (k Map) Run() {
	rowOperands{k.Dst, k.A, k.B, k.C}.each(k.Dst.Len(), k.apply)
}

func (k Map) apply(_ int, dst, a, b, c []float32) {
	alpha, beta := k.Alpha, k.Beta
	a = a[:len(dst)]
	switch k.Func {
	case MapAdd:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] + v
		}
	case MapSub:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] - v
		}
	case MapMul:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] * v
		}
	case MapScale:
		for i, v := range a {
			dst[i] = v * alpha
		}
	case MapShift:
		for i, v := range a {
			dst[i] = v + alpha
		}
	case MapSign:
		for i, v := range a {
			dst[i] = finiteSign(v)
		}
	case MapGate:
		for i, v := range b[:len(dst)] {
			dst[i] = zeroIf(v <= 0, a[i])
		}
	case MapClamp:
		for i, v := range a {
			dst[i] = min(max(v, alpha), beta)
		}
	case MapClampGrad:
		for i, v := range b[:len(dst)] {
			dst[i] = zeroIf(!(v >= alpha), zeroIf(v > beta, a[i]))
		}
	case MapMax:
		for i, v := range b[:len(dst)] {
			dst[i] = max(a[i], v)
		}
	case MapMin:
		for i, v := range b[:len(dst)] {
			dst[i] = min(a[i], v)
		}
	case MapMaxGrad:
		c = c[:len(dst)]
		for i, v := range b[:len(dst)] {
			dst[i] = zeroIf(v < c[i], a[i]*(1-zeroIf(v != c[i], 0.5)))
		}
	}
}

// zeroIf chooses among integers, which compiles to a conditional move. A choice among floats is a branch,
// and the signs of activations and gradients defeat any predictor.
func zeroIf(condition bool, v float32) float32 {
	bits := math.Float32bits(v)
	if condition {
		bits = 0
	}
	return math.Float32frombits(bits)
}

func finiteSign(v float32) float32 {
	const sign, one, largest = 1 << 31, 0x3f800000, 0x7f7fffff
	bits := math.Float32bits(v)
	return zeroIf(bits&^sign-1 >= largest, math.Float32frombits(bits&sign|one)) // zero wraps around
}
