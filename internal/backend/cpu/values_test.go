package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
	"unsafe"

	"github.com/stretchr/testify/require"
)

var normFormats = []int{Float32, BFloat16, Float16}

// inFormat rounds values to a format, and returns the function that writes them back.
func inFormat(format int, values []float32) (v Values, writeBack func()) {
	if format == Float32 {
		return Floats(values), func() {}
	}
	to, from := ToBFloat16, FromBFloat16
	if format == Float16 {
		to, from = ToFloat16, FromFloat16
	}
	halves := make([]uint16, len(values))
	to(halves, values)
	return Values{unsafe.Slice((*byte)(unsafe.Pointer(&halves[0])), 2*len(halves)), format}, func() { from(values, halves) }
}

// A normBench also hands out Values, between guards.
type normBench struct {
	*bench
	values func(n int) Values
}

// finite returns an operand whose values are small and finite, as statistics are.
func (b normBench) finite(n int) []float32 {
	values := b.operand(n)
	for i := range values {
		values[i] = []float32{2, 0.5, -1, 1, 4}[i%5]
	}
	return values
}

// compareNormTwins compares a loop, in each format that it takes, with its twin in float32 whose results are then rounded.
// The sign of a zero may differ.
func compareNormTwins[Loop any](t *testing.T, chosen, twin Loop, use func(Loop, normBench)) {
	t.Helper()
	type variant struct {
		loop   Loop
		format int
	}
	for _, format := range normFormats {
		if !Takes(format, lanes) {
			continue
		}
		compareTwinsBy(t, within(0, 0), variant{chosen, format}, variant{twin, Float32}, exactValues, func(v variant, b *bench) {
			var finish []func()
			use(v.loop, normBench{b, func(n int) Values {
				b.operand(n)
				memory := b.memory[len(b.memory)-1]
				all, writeBack := inFormat(v.format, memory)
				finish = append(finish, writeBack, func() {
					_, round := inFormat(format, memory)
					round()
				})
				return all.Slice(len(memory)-guardLength-n, len(memory)-guardLength)
			}})
			for _, f := range finish {
				f()
			}
		})
	}
}

// runLengths have each overlap of the last vector, and each number of vectors before and after the unrolled turns.
var runLengths = []int{8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 24, 25, 32, 33, 40, 41, 49, 64, 73}

func TestValuesAreStoredAsTheCastsRoundThem(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	results := slices.Clone(specials)
	for _, bits := range []uint32{0x7fffffff, 0xffffffff, 0x7f800001, 0x3f808000, 0x3f818000, 0x3f801000, 0x3f803000, 0x7f7f8000} {
		results = append(results, math.Float32frombits(bits)) // NaNs that would carry, and ties
	}
	for range 1000 {
		results = append(results, math.Float32frombits(random.Uint32()), ordinary(random))
	}
	for _, format := range normFormats {
		if !Takes(format, len(results)) {
			continue
		}
		want, got, zeros := slices.Clone(results), make([]float32, len(results)), make([]float32, len(results))
		rounded, round := inFormat(format, want)
		round()
		ones, _ := inFormat(format, slices.Repeat([]float32{1}, len(results)))
		y, writeBack := inFormat(format, got)
		Channels{Rows: 1, Spatial: 1, Mean: zeros}.Normalize(y, ones, results, zeros)
		writeBack()
		for i := range want {
			require.True(t, within(0, 0)(want[i], got[i]), "format %d: %v became %v, not %v", format, results[i], got[i], want[i])
			require.True(t, sameValue(want[i], rounded.At(i)), "format %d: At reads %v for %v", format, rounded.At(i), want[i])
		}
	}
}

func TestNormOperandsAreChecked(t *testing.T) {
	each, few := make([]float32, 16), make([]float32, 15)
	all, short, other := Floats(each), Floats(few), Values{make([]byte, 32), BFloat16}
	g, c := Groups{Width: 16, Spatial: 1, Stats: each[:2]}, Channels{Rows: 1, Spatial: 1, Mean: each}
	for name, call := range map[string]func(){
		"Groups.Normalize":   func() { g.Normalize(short, all, each, each) },
		"Groups.GradSums":    func() { g.GradSums(each[:1], each, each, all, all, each) },
		"Groups.InputGrad":   func() { g.InputGrad(all, all, all, few, each[:2]) },
		"Channels.Moments":   func() { c.Moments(each, each, short) },
		"Channels.Normalize": func() { c.Normalize(all, all, each, few) },
		"Channels.GradSums":  func() { c.GradSums(few, each, all, all) },
		"Channels.InputGrad": func() { c.InputGrad(short, all, all, each, each, each) },
		"mixed normFormats":  func() { c.Normalize(other, all, each, each) },
		"halves in short runs": func() {
			Channels{Rows: 4, Spatial: 1, Mean: each[:4]}.Moments(each[:4], each[:4], other)
		},
	} {
		require.Panics(t, call, name)
	}
}
