package compute

import (
	"math"
	"math/rand/v2"
	"runtime"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

var floatTypes = []device.DType{device.Float32, device.BFloat16, device.Float16}

// A source makes the buffers of a test, from a fixed seed.
type source struct{ *rand.Rand }

func newSource() source { return source{rand.New(rand.NewPCG(1, 2))} }

func (s source) dtype() device.DType { return floatTypes[s.IntN(len(floatTypes))] }

// normal returns n values drawn from the standard normal distribution.
func (s source) normal(t device.DType, n int) device.Buffer {
	values := make([]float32, n)
	for i := range values {
		values[i] = float32(s.NormFloat64())
	}
	return bufferOf(t, values...)
}

// perhaps returns b or, as often, an absent buffer.
func (s source) perhaps(b device.Buffer) device.Buffer {
	if s.IntN(2) == 0 {
		return device.Buffer{}
	}
	return b
}

func bufferOf(t device.DType, values ...float32) device.Buffer {
	if t == device.Float32 {
		return device.Floats(values)
	}
	b := device.Halves(t, make([]uint16, len(values)))
	narrow(b, values)
	return b
}

// unwritten returns n NaNs, which show wherever a kernel fails to overwrite its output.
func unwritten(t device.DType, n int) device.Buffer {
	return bufferOf(t, slices.Repeat([]float32{float32(math.NaN())}, n)...)
}

func float32s(b device.Buffer) []float32 {
	values := make([]float32, b.Len())
	widen(values, b)
	return values
}

func float64s(b device.Buffer) []float64 {
	values := make([]float64, b.Len())
	for i, v := range float32s(b) {
		values[i] = float64(v)
	}
	return values
}

func bitsOf(buffers ...device.Buffer) (bits []byte) {
	for _, b := range buffers {
		bits = append(bits, elements[byte](b)...)
	}
	return bits
}

// An exact is a sum in float64, beside the sum of its terms' magnitudes, to which rounding errors are in proportion.
type exact struct{ value, scale float64 }

func (e *exact) add(term float64) { e.value, e.scale = e.value+term, e.scale+math.Abs(term) }

// requireNear allows got, if it is present, a few float32 roundings in its sums and then one to its own type.
func requireNear(t *testing.T, want []exact, got device.Buffer, what string, launch any) {
	t.Helper()
	const roundings = 16 * 0x1p-24
	relative, least := 0x1p-24, 0.0
	switch got.DType() {
	case device.BFloat16:
		relative = 0x1p-8
	case device.Float16:
		relative, least = 0x1p-11, 0x1p-25
	default:
	}
	for i, v := range float64s(got) {
		if limit := roundings*want[i].scale + relative*math.Abs(want[i].value) + least; !(math.Abs(v-want[i].value) <= limit) {
			require.Failf(t, "wrong value", "%s[%d] (%v) is %g, not %g, in %+v", what, i, got.DType(), v, want[i].value, launch)
		}
	}
}

// requireSameOnAnyThreads compares what run returns under several settings of GOMAXPROCS.
func requireSameOnAnyThreads(t *testing.T, run func() []byte) {
	t.Helper()
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(1))
	want := run()
	for _, threads := range []int{2, 5} {
		runtime.GOMAXPROCS(threads)
		require.True(t, slices.Equal(want, run()), "%d threads differ from one", threads)
	}
}
