package norm

import (
	"math"
	"math/big"
	"math/rand/v2"
	"testing"

	"github.com/stretchr/testify/assert"
)

func TestSumIsExactHoweverItIsSplit(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for range 200 {
		var parts [3]Tally
		exact, centre := new(big.Float).SetPrec(1000), random.IntN(277)-149
		for range 50 {
			v := float64(float32(math.Ldexp(random.Float64(), min(centre+random.IntN(40)-20, 127))))
			exact.Add(exact, big.NewFloat(Block*v*v))
			parts[random.IntN(3)].AddBlock(Block * v * v)
		}
		parts[2].Merge(&parts[0])
		parts[1].Merge(&parts[2])
		want, _ := exact.Float64()
		assert.Equal(t, math.Float64bits(math.Sqrt(want)), math.Float64bits(parts[1].L2()))
	}
}

func TestExtremesOfFloat32(t *testing.T) {
	for _, v := range []float64{0, math.SmallestNonzeroFloat32, math.MaxFloat32} {
		var tally Tally
		tally.AddBlock(v * v)
		assert.Equal(t, math.Float64bits(v), math.Float64bits(tally.L2()))
	}
	for _, v := range []float64{math.Inf(1), math.NaN()} {
		var bad, all Tally
		bad.AddBlock(v)
		all.Merge(&bad)
		assert.True(t, all.NonFinite && math.IsNaN(all.L2()))
	}
}
