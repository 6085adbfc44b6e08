package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/random"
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
	MapDiv                      // a / b
	MapDivGrad                  // -a * (b / c)
	MapSqrt                     // the square root of a
	MapSqrtGrad                 // a / (2 * b)
	MapAddScaled                // a + Alpha * b
	MapLerp                     // a + Alpha * (b - a)

	MapExp          // exp(a)
	MapLog          // log(a)
	MapSiLU         // silu(a)
	MapSiLUGrad     // a * silu'(b)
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
	case MapDiv:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] / v
		}
	case MapDivGrad:
		for i, v := range b[:len(dst)] {
			dst[i] = -a[i] * (v / c[i])
		}
	case MapSqrt:
		inFloat64(dst, a, math.Sqrt)
	case MapSqrtGrad:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] / (2 * v)
		}
	case MapAddScaled:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] + float32(alpha*v) // The conversion forbids a fused multiply-add.
		}
	case MapLerp:
		for i, v := range b[:len(dst)] {
			dst[i] = a[i] + float32(alpha*(v-a[i]))
		}
	case MapExp:
		inFloat64(dst, a, math.Exp)
	case MapLog:
		inFloat64(dst, a, math.Log)
	case MapSiLU:
		silu.Apply(dst, a)
	case MapSiLUGrad:
		silu.Grad(dst, a, b)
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

func inFloat64(dst, x []float32, f func(float64) float64) {
	for i, v := range x {
		dst[i] = float32(f(float64(v)))
	}
}

// Dropout multiplies each element of Src by 0 with probability P, and otherwise by 1/(1-P). The draw at the
// element's index decides.
type Dropout struct {
	Dst, Src device.Buffer
	P        float32
	Draws    random.Stream
}

// Run implements driver.Kernel.
func (k Dropout) Run() {
	checkLen(k.Dst.Len(), k.Src)
	threshold, scale := uint64(float64(k.P)*(1<<32)), 1/(1-k.P)
	rowOperands{dst: k.Dst, a: k.Src}.each(k.Dst.Len(), func(_ *workspace, first int, dst, src, _, _ []float32) {
		for i, v := range src {
			dst[i] = v * cpu.Choose(k.Draws.Bits(uint64(first+i))>>32 >= threshold, scale, 0)
		}
	})
}

// Rotary sets Y to X [positions, Heads, Dim], with value i of each head's first half and value i of its second turned
// by an angle. Angles, float32 [positions, Dim], has the cosines of a position's angles and then their sines.
// With Back it turns them the other way, which is its gradient.
type Rotary struct {
	Y, X, Angles device.Buffer
	Heads, Dim   int
	Back         bool
}

// Run implements driver.Kernel.
func (k Rotary) Run() {
	const positions = 16 // in a thread's piece
	checkLen(k.Angles.Len()*k.Heads, k.Y, k.X)
	half, width := k.Dim/2, k.Heads*k.Dim
	inParallel(k.Angles.Len()/max(k.Dim, 1), positions, func(w *workspace, lo, hi int) {
		y, x, sin := w.output(k.Y.Slice(lo*width, hi*width)), w.input(k.X.Slice(lo*width, hi*width)), w.floats.take(half)
		for i := range hi - lo {
			angles := floats(k.Angles)[(lo+i)*k.Dim:][:k.Dim]
			cpu.Scale(sin, angles[half:], cpu.Choose(k.Back, -1, 1))
			for at := i * width; at < (i+1)*width; at += k.Dim {
				cpu.Rotate(y[at:][:k.Dim], x[at:][:k.Dim], angles[:half], sin)
			}
		}
		commit(k.Y.Slice(lo*width, hi*width), y)
	})
}
