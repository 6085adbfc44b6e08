package cpu

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

// spread values are finite and of very different sizes, with zeros among them.
func spread(r *rand.Rand) float32 {
	return float32(r.NormFloat64()*math.Pow(10, -4*r.Float64())) * []float32{1, 1, 1, 0}[r.IntN(4)]
}

func tiny(r *rand.Rand) float32 { return 1e-37 * spread(r) }
func huge(r *rand.Rand) float32 { return 1e30 * spread(r) }

var finiteValues = []draw{ordinary, spread, tiny, huge, func(*rand.Rand) float32 { return 0 }}

// encoded returns blocks of some values, with a guard after them that keepBytes finds.
func encoded(encode func([]byte, []float32), size int, values []float32) []byte {
	n := len(values) / Block * size
	blocks := slices.Repeat([]byte{0xa5}, n+32)[:n]
	encode(blocks, values)
	return blocks
}

func (b *bench) keepBytes(blocks []byte) {
	for _, code := range blocks[:cap(blocks)] {
		b.keep(float32(code))
	}
}

func TestNF4Twins(t *testing.T) {
	for _, n := range []int{0, Block, 3 * Block} {
		compareTwins(t, toNF4, toNF4Go, finiteValues, func(to func([]byte, []float32, *[15]float32), b *bench) {
			b.keepBytes(encoded(func(dst []byte, src []float32) { to(dst, src, &nf4Bounds) }, NF4Bytes, b.operand(n)))
		})
		compareTwins(t, fromNF4, fromNF4Go, finiteValues, func(from func([]float32, []byte, *[16]float32), b *bench) {
			from(b.operand(n), encoded(ToNF4, NF4Bytes, b.operand(n)), &nf4Levels)
		})
	}
}

func TestNF4TakesTheNearestLevel(t *testing.T) {
	values, want, got := make([]float32, Block), make([]float32, Block), make([]float32, Block)
	for i, bound := range nf4Bounds {
		values[3*i], values[3*i+1], values[3*i+2] = 4*nf4Levels[i], 4*bound, 4*math.Nextafter32(bound, 1)
		want[3*i], want[3*i+1], want[3*i+2] = 4*nf4Levels[i], 4*nf4Levels[i], 4*nf4Levels[i+1]
	}
	FromNF4(got, encoded(ToNF4, NF4Bytes, values))
	assert.Equal(t, want, got)
}

func TestAdam8Twins(t *testing.T) {
	for _, limit := range []float32{0.4, infinity} {
		step := Adam8{limit, 0.9, 0.999, 0.07, 0.02, 0.99, 1e-8, 0.02, Dither(int(min(limit, 1)) + 1)}
		for _, n := range []int{0, Block, 5 * Block} {
			compareTwins(t, adam8, adam8Go, finiteValues, func(adam8 func(s Adam8, w, g []float32, m, v []byte), b *bench) {
				m, v := encoded(ToMean8, MomentBytes, b.operand(n)), encoded(ToVariance8, MomentBytes, magnitudes(b.operand(n)))
				adam8(step, b.operand(n), b.operand(n), m, v)
				b.keepBytes(m)
				b.keepBytes(v)
			})
		}
	}
}

func TestMomentsSurviveTheirCodes(t *testing.T) {
	b := bench{random: rand.New(rand.NewPCG(1, 1)), draw: spread}
	values := b.operand(500 * Block)
	squares, m, v := magnitudes(slices.Clone(values)), make([]float32, len(values)), make([]float32, len(values))
	means, variances := encoded(ToMean8, MomentBytes, values), encoded(ToVariance8, MomentBytes, squares)
	FromMean8(m, means)
	FromVariance8(v, variances)
	require.Equal(t, means, encoded(ToMean8, MomentBytes, m))
	require.Equal(t, variances, encoded(ToVariance8, MomentBytes, v))
	for i, value := range values {
		largest := largestMagnitude(values[i/Block*Block:][:Block])
		require.InDelta(t, root(magnitude(value)), root(magnitude(m[i])), float64(root(largest))/253)
		require.GreaterOrEqual(t, value*m[i], float32(0))
		require.InDelta(t, root(squares[i]), root(v[i]), float64(root(largest))/254)
		require.GreaterOrEqual(t, root(v[i]), 0.666*root(squares[i]))
		require.Equal(t, value == 0, v[i] == 0)
	}
}

func unitRate(step int) Adam8 {
	size := math.Sqrt(1-math.Pow(0.999, float64(step))) / (1 - math.Pow(0.9, float64(step)))
	return Adam8{infinity, 0.9, 0.999, 0.1, root(0.001), 1, 1e-30, float32(size), Dither(step)}
}

func TestSmallMomentsFollowTheirGradient(t *testing.T) {
	const grows, ceases = 0, 1
	w, g, m, v := make([]float32, Block), slices.Repeat([]float32{1}, Block), make([]byte, MomentBytes), make([]byte, MomentBytes)
	g[grows], g[ceases] = 0.004, 0.05
	for step := 1; step <= 3000; step++ {
		switch step {
		case 2:
			g[ceases] = 0
		case 1000:
			g[grows] = 0.1
		case 2501:
			clear(w)
		}
		unitRate(step).Update(w, g, m, v)
	}
	assert.InEpsilon(t, -1.07, w[grows]/500, 0.1, "AdamW's mean step")
	assert.Zero(t, w[ceases])
}

func TestAdam8NeverTakesAHugeStep(t *testing.T) {
	const n = 2*Block + 5
	r := rand.New(rand.NewPCG(1, 1))
	w, g, m, v := make([]float32, n), make([]float32, n), make([]byte, 3*MomentBytes), make([]byte, 3*MomentBytes)
	for step := 1; step < 2000; step++ {
		for i := 1; i < n; i++ { // Neighbours are up to 10^12 apart, and often get no gradient.
			g[i] = float32((0.5+r.NormFloat64())*math.Pow(10, -float64(i%13))) * float32(r.IntN(2))
		}
		clear(w)
		unitRate(step).Update(w, g, m, v)
		require.Less(t, largestMagnitude(w), float32(3), "times the rate, at step %v", step)
		require.Zero(t, w[0], "which has never had a gradient")
	}
}
