package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

// The tests run whichever loop was chosen beside its twin, on the same values. Under the tag purego the two
// are one, and what remains is the comparison with known answers.

var (
	nan      = float32(math.NaN())
	infinity = float32(math.Inf(1))
	specials = []float32{
		nan, infinity, -infinity, 0, float32(math.Copysign(0, -1)),
		math.SmallestNonzeroFloat32, -1e-40, math.MaxFloat32, 1e-30,
	}
)

// A draw returns the next value of an operand.
type draw func(*rand.Rand) float32

// ordinary values have full significands, so that any other order of operations changes a result's bits.
func ordinary(r *rand.Rand) float32 { return float32(r.NormFloat64()) }

func awkward(r *rand.Rand) float32 {
	if r.IntN(6) == 0 {
		return specials[r.IntN(len(specials))]
	}
	return ordinary(r)
}

// whole values have exact sums and products, so that loops which round differently must still agree.
func whole(r *rand.Rand) float32 { return float32(r.IntN(15) - 7) }

func wholePairs(r *rand.Rand) float32 {
	return math.Float32frombits(math.Float32bits(whole(r)) | math.Float32bits(whole(r))>>16)
}

func wholeOrNotFinite(r *rand.Rand) float32 {
	if r.IntN(100) == 0 {
		return specials[r.IntN(3)]
	}
	return whole(r)
}

// A bench hands out operands that lie between guard values.
type bench struct {
	random *rand.Rand
	draw   draw
	skew   int
	memory [][]float32
}

const (
	guardLength = 2 * lanes
	guard       = -12345
)

func (b *bench) operand(n int) []float32 {
	lo := guardLength + (b.skew+len(b.memory))%lanes
	memory := slices.Repeat([]float32{guard}, lo+n+guardLength)
	for i := range n {
		memory[lo+i] = b.draw(b.random)
	}
	b.memory = append(b.memory, memory)
	return memory[lo : lo+n : lo+n]
}

// keep adds results to what is compared.
func (b *bench) keep(results ...float32) { b.memory = append(b.memory, results) }

// compareTwins calls use on each loop, for every alignment, and compares all their operands and guards.
func compareTwins[Loop any](t *testing.T, chosen, twin Loop, draws []draw, use func(Loop, *bench)) {
	t.Helper()
	compareTwinsBy(t, sameValue, chosen, twin, draws, use)
}

func compareTwinsBy[Loop any](t *testing.T, same func(a, b float32) bool, chosen, twin Loop, draws []draw, use func(Loop, *bench)) {
	t.Helper()
	for kind, draw := range draws {
		for skew := range lanes {
			run := func(loop Loop) []float32 {
				b := bench{random: rand.New(rand.NewPCG(uint64(kind), uint64(skew))), draw: draw, skew: skew}
				use(loop, &b)
				return slices.Concat(b.memory...)
			}
			if want, got := run(twin), run(chosen); !slices.EqualFunc(want, got, same) {
				require.Failf(t, "the twins differ", "draw %d, skew %d\ntwin:   %v\nchosen: %v", kind, skew, want, got)
			}
		}
	}
}

// sameValue compares bits, but takes all NaNs as one.
func sameValue(a, b float32) bool {
	return math.Float32bits(a) == math.Float32bits(b) || math.IsNaN(float64(a)) && math.IsNaN(float64(b))
}

// within compares loops that approximate a function: it allows an absolute error and a relative one.
func within(absolute, relative float64) func(a, b float32) bool {
	return func(a, b float32) bool {
		size := math.Abs(float64(a))
		return sameValue(a, b) || size <= math.MaxFloat32 && math.Abs(float64(a)-float64(b)) <= absolute+relative*size
	}
}

var (
	anyValues   = []draw{ordinary, awkward}
	exactValues = []draw{whole, wholeOrNotFinite}
)

func TestLengthsAreChecked(t *testing.T) {
	long, short := make([]float32, 96), make([]float32, 95)
	tile := Matrix{long, make([]int, TileRows), []int{0}}
	multiply := func(dst, src Rows, a Matrix, scratch int) {
		Multiply(Product{dst, src, a, long[:TileCols], long[:scratch], nil})
	}
	sums := Rows{long, TileCols}
	require.NotPanics(t, func() { multiply(sums, sums, tile, ScratchRows) })
	for name, call := range map[string]func(){
		"ToBFloat16":      func() { ToBFloat16(make([]uint16, 95), long) },
		"FromFloat16":     func() { FromFloat16(short, make([]uint16, 96)) },
		"Add":             func() { Add(long, long, short) },
		"Deposit":         func() { Deposit(nil, make([]float64, 1), long) },
		"Measure":         func() { Measure(nil, long) },
		"Adam":            func() { Adam{}.Update(long, long, long, short, nil) },
		"AMSGrad":         func() { Adam{}.Update(long, long, long, long, short) },
		"SGD":             func() { SGD{}.Update(long, long, short) },
		"Mul":             func() { Mul(long, long, short) },
		"Scale":           func() { Scale(long, short, 1) },
		"Dot":             func() { Dot(long, short) },
		"Rotate":          func() { Rotate(long, long, long, long) },
		"Exp":             func() { Exp(short, long, 0, 1) },
		"SoftmaxGrad":     func() { SoftmaxGrad(long, short, 0) },
		"GELU":            func() { GELU(long, short) },
		"GELUGrad":        func() { GELUGrad(long, short, long) },
		"Swish":           func() { Swish{}.Apply(long, short) },
		"Swish.Grad":      func() { Swish{}.Grad(long, short, long) },
		"short result":    func() { multiply(Rows{short, TileCols}, sums, tile, ScratchRows) },
		"negative pitch":  func() { multiply(sums, Rows{long, -1}, tile, ScratchRows) },
		"short scratch":   func() { multiply(sums, sums, tile, TileRows) },
		"offset past end": func() { multiply(sums, sums, Matrix{long, tile.Rows, []int{96}}, ScratchRows) },
		"negative offset": func() { Copy(tile, Matrix{long, tile.Rows, []int{-1}}) },
	} {
		require.Panics(t, call, name)
	}
}
