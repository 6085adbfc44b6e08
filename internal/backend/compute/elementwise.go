package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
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
	MapAddReLU                  // max(a + b, 0)
	MapClamp                    // min(max(a, Alpha), Beta)
	MapClampGrad                // a where Alpha <= b <= Beta, otherwise 0
	MapMax                      // max(a, b)
	MapMin                      // min(a, b)
	MapMaxGrad                  // 0 where b < c, a/2 where they are equal, otherwise a

	MapGELU         // gelu(a)
	MapGELUGrad     // a * gelu'(b)
	MapGELUTanh     // gelu(a), approximated by tanh
	MapGELUTanhGrad // a * gelu'(b), of that approximation
	MapSwiGLU       // a * silu(b)
	MapSwiGLUGrad   // a * b * silu'(c)
)

// Since (1 + tanh(z)) / 2 is sigmoid(2z), one loop serves both of these.
var (
	silu     = cpu.Swish{Linear: 1}
	geluTanh = cpu.Swish{Linear: 2 * math.Sqrt2 / math.SqrtPi, Cubic: 2 * math.Sqrt2 / math.SqrtPi * 0.044715}
)

// Map sets each element of Dst to a function of the same elements of A, B and C. Dst may be A.
type Map struct {
	Func         MapFunc
	Dst, A, B, C device.Buffer
	Alpha, Beta  float32
}

// Run implements driver.Kernel.
func (k Map) Run() {
	checkOptionalLen(k.Dst.Len(), k.A, k.B, k.C)
	rowOperands{k.Dst, k.A, k.B, k.C}.each(k.Dst.Len(), k.apply)
}

func (k Map) apply(w *workspace, _ int, dst, a, b, c []float32) {
	alpha, beta := k.Alpha, k.Beta
	a = a[:len(dst)]
	switch k.Func {
	case MapAdd:
		cpu.Add(dst, a, b)
	case MapSub:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] - v
		}
	case MapMul:
		cpu.Mul(dst, a, b)
	case MapScale:
		cpu.Scale(dst, a, alpha)
	case MapShift:
		for i, v := range a {
			dst[i] = v + alpha
		}
	case MapSign:
		for i, v := range a {
			dst[i] = cpu.FiniteSign(v)
		}
	case MapGate:
		cpu.Gate(dst, a, b)
	case MapAddReLU:
		cpu.AddReLU(dst, a, b)
	case MapClamp:
		cpu.Confine(dst, a, alpha, beta)
	case MapClampGrad:
		for i, v := range b[:len(dst)] {
			dst[i] = cpu.Choose(v >= alpha, cpu.Choose(v <= beta, a[i], 0), 0)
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
			dst[i] = cpu.Choose(v < c[i], 0, cpu.Choose(v == c[i], a[i]/2, a[i]))
		}
	case MapGELU:
		cpu.GELU(dst, a)
	case MapGELUGrad:
		cpu.GELUGrad(dst, a, b)
	case MapGELUTanh:
		geluTanh.Apply(dst, a)
	case MapGELUTanhGrad:
		geluTanh.Grad(dst, a, b)
	case MapSwiGLU:
		gate := w.floats.take(len(dst))
		silu.Apply(gate, b)
		cpu.Mul(dst, gate, a)
	case MapSwiGLUGrad:
		silu.Grad(dst, a, c)
		cpu.Mul(dst, dst, b)
	}
}
