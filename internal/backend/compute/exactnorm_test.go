package compute

import (
	"math"
	"slices"
	"testing"

	"github.com/zeroshard/zeroshard/device"
)

// normAnswers are a normalisation's result and gradients.
type normAnswers struct{ y, dx, dweight, dbias []exact }

// exactNorm normalises together the values that set gives the same number, with an eps of 1e-5.
func exactNorm(input, outputGrad, weights, biases device.Buffer, channels int, channel, set func(i int) int) normAnswers {
	x, dy, weight, bias := float64s(input), float64s(outputGrad), float64s(weights), float64s(biases)
	if len(weight) == 0 {
		weight = slices.Repeat([]float64{1}, channels)
	}
	if len(bias) == 0 {
		bias = make([]float64, channels)
	}
	var sets [][]int
	for i := range x {
		for set(i) >= len(sets) {
			sets = append(sets, nil)
		}
		sets[set(i)] = append(sets[set(i)], i)
	}
	a := normAnswers{make([]exact, len(x)), make([]exact, len(x)), make([]exact, channels), make([]exact, channels)}
	for _, members := range sets {
		var mean, dot, sum exact
		variance, size := 0.0, float64(len(members))
		for _, i := range members {
			mean.add(x[i] / size)
		}
		for _, i := range members {
			variance += (x[i] - mean.value) * (x[i] - mean.value) / size
		}
		inv := 1 / math.Sqrt(variance+float64(float32(1e-5)))
		normal := func(i int) exact { return exact{(x[i] - mean.value) * inv, (math.Abs(x[i]) + mean.scale) * inv} }
		for _, i := range members {
			c := channel(i)
			a.y[i].add(bias[c])
			a.y[i].addProduct(normal(i), weight[c])
			a.dbias[c].add(dy[i])
			a.dweight[c].addProduct(normal(i), dy[i])
			dot.addProduct(normal(i), dy[i]*weight[c]/size)
			sum.add(dy[i] * weight[c] / size)
		}
		for _, i := range members {
			a.dx[i].add(dy[i] * weight[channel(i)] * inv)
			a.dx[i].addProduct(sum, -inv)
			a.dx[i].addProduct(dot, -normal(i).value*inv)
			a.dx[i].scale += normal(i).scale * math.Abs(dot.value) * inv
		}
	}
	return a
}

func (e *exact) addProduct(term exact, factor float64) {
	e.value, e.scale = e.value+term.value*factor, e.scale+term.scale*math.Abs(factor)
}

func (a normAnswers) require(t *testing.T, y, dx, dweight, dbias device.Buffer, shape any) {
	t.Helper()
	requireNear(t, a.y, y, "Y", shape)
	requireNear(t, a.dx, dx, "DX", shape)
	requireNear(t, a.dweight, dweight, "DWeight", shape)
	requireNear(t, a.dbias, dbias, "DBias", shape)
}

// typeMixes returns ways to pick the operands' types: all float32, all of one 16-bit type, and each at random.
func (s source) typeMixes() []func() device.DType {
	half := floatTypes[1+s.IntN(2)]
	return []func() device.DType{single, func() device.DType { return half }, s.dtype}
}

// mostly returns b or, one time in five, an absent buffer.
func (s source) mostly(b device.Buffer) device.Buffer {
	if s.IntN(5) == 0 {
		return device.Buffer{}
	}
	return b
}
