package cpu

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"
)

var formats = []struct {
	name             string
	narrow, narrowGo func([]uint16, []float32)
	widen, widenGo   func([]float32, []uint16)
	fraction, bias   int
}{
	{"bfloat16", ToBFloat16, toBFloat16Go, FromBFloat16, fromBFloat16Go, 7, 127},
	{"float16", ToFloat16, toFloat16Go, FromFloat16, fromFloat16Go, 10, 15},
}

// decode gives the value of a positive number's bits. For an infinity's, that is the next power of two.
func decode(bits, fraction, bias int) float64 {
	exponent, significand := bits>>fraction, bits%(1<<fraction)
	if exponent > 0 {
		significand += 1 << fraction
	}
	return math.Ldexp(float64(significand), max(exponent, 1)-bias-fraction)
}

func bitsOf(values []float32) []uint32 {
	bits := make([]uint32, len(values))
	for i, v := range values {
		bits[i] = math.Float32bits(v)
	}
	return bits
}

func TestEveryHalfWidensExactly(t *testing.T) {
	all := make([]uint16, 1<<16)
	for i := range all {
		all[i] = uint16(i)
	}
	for _, f := range formats {
		got, twin := make([]float32, len(all)), make([]float32, len(all))
		f.widen(got, all)
		f.widenGo(twin, all)
		require.True(t, slices.Equal(bitsOf(twin), bitsOf(got)), f.name)

		infinite := (2*f.bias + 1) << f.fraction
		want := slices.Repeat([]float32{nan}, len(all))
		for bits := range infinite {
			want[bits] = float32(decode(bits, f.fraction, f.bias))
			want[halfSign|bits] = -want[bits]
		}
		want[infinite], want[halfSign|infinite] = infinity, -infinity
		require.True(t, slices.EqualFunc(want, got, sameValue), f.name)
	}
}

func TestNarrowingRoundsToNearestEvenBetweenEveryPairOfHalves(t *testing.T) {
	for _, f := range formats {
		infinite := uint16((2*f.bias + 1) << f.fraction)
		values, want := []float32{math.MaxFloat32, infinity}, []uint16{infinite, infinite}
		for bits := range infinite {
			below, above := decode(int(bits), f.fraction, f.bias), decode(int(bits)+1, f.fraction, f.bias)
			tie := float32((below + above) / 2)
			values = append(values, float32(below), math.Nextafter32(tie, 0), tie, math.Nextafter32(tie, infinity))
			want = append(want, bits, bits, bits+bits%2, bits+1)
		}
		for i, v := range values {
			values, want = append(values, -v), append(want, halfSign|want[i])
		}
		for _, narrow := range []func([]uint16, []float32){f.narrow, f.narrowGo} {
			got := make([]uint16, len(values))
			narrow(got, values)
			require.True(t, slices.Equal(want, got), f.name)
		}
	}
}

func TestNarrowingKeepsEveryNaN(t *testing.T) {
	var nans []float32
	for bit := range 23 {
		nans = append(nans, math.Float32frombits(infinityBits|1<<bit), math.Float32frombits(^uint32(0)<<min(bit, 22)))
	}
	for _, f := range formats {
		got, twin, back := make([]uint16, len(nans)), make([]uint16, len(nans)), make([]float32, len(nans))
		f.narrow(got, nans)
		f.narrowGo(twin, nans)
		require.Equal(t, twin, got, f.name)
		f.widen(back, got)
		require.True(t, slices.EqualFunc(nans, back, sameValue), f.name)
	}
}

func TestCastTwins(t *testing.T) {
	type casts struct {
		narrow func([]uint16, []float32)
		widen  func([]float32, []uint16)
	}
	for _, f := range formats {
		for n := range 40 {
			compareTwins(t, casts{f.narrow, f.widen}, casts{f.narrowGo, f.widenGo}, anyValues, func(c casts, b *bench) {
				halves := slices.Repeat([]uint16{0x1234}, b.skew+n+guardLength)
				c.narrow(halves[b.skew:][:n], b.operand(n))
				c.widen(b.operand(n), halves[b.skew:][:n])
				c.widen(b.operand(len(halves)), halves)
			})
		}
	}
}
