package ops_test

import (
	"encoding/json"
	"fmt"
	"math"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

type tensors = []*ops.Tensor

var (
	labels      = []int32{2, 0, 6, 2, 5}
	overlapping = ops.Window{Size: 3, Stride: 2, Padding: 1}
	padded      = ops.AttentionOptions{Padding: []bool{false, false, false, true, true, false, true, false, false, false, false, false}}
	causal      = ops.AttentionOptions{Causal: true}
)

// operators has the twin of each case in scripts/ops_fixtures.py and scripts/transformer_fixtures.py.
var operators = map[string]func(x tensors) *ops.Tensor{
	"add":                 func(x tensors) *ops.Tensor { return x[0].Add(x[1]) },
	"sub":                 func(x tensors) *ops.Tensor { return x[0].Sub(x[1]) },
	"mul":                 func(x tensors) *ops.Tensor { return x[0].Mul(x[1]) },
	"scale":               func(x tensors) *ops.Tensor { return x[0].Scale(0.3) },
	"shift":               func(x tensors) *ops.Tensor { return x[0].Shift(0.375) },
	"relu":                func(x tensors) *ops.Tensor { return x[0].ReLU() },
	"clamp":               func(x tensors) *ops.Tensor { return x[0].Clamp(-0.5, 1) },
	"maximum":             func(x tensors) *ops.Tensor { return x[0].Maximum(x[1]) },
	"minimum":             func(x tensors) *ops.Tensor { return x[0].Minimum(x[1]) },
	"clamp between":       func(x tensors) *ops.Tensor { return x[0].ClampBetween(x[1], x[2]) },
	"reshape":             func(x tensors) *ops.Tensor { return x[0].Reshape(-1, 4) },
	"flatten":             func(x tensors) *ops.Tensor { return x[0].Flatten() },
	"cast":                func(x tensors) *ops.Tensor { return x[0].Cast(device.Float32) },
	"sum":                 func(x tensors) *ops.Tensor { return x[0].Sum() },
	"mean":                func(x tensors) *ops.Tensor { return x[0].Mean() },
	"cross-entropy":       func(x tensors) *ops.Tensor { return x[0].CrossEntropy(labels) },
	"cross-entropy mean":  func(x tensors) *ops.Tensor { return x[0].CrossEntropy(labels).Mean() },
	"cross-entropy sum":   func(x tensors) *ops.Tensor { return x[0].CrossEntropy(labels).Sum() },
	"linear":              func(x tensors) *ops.Tensor { return x[0].Linear(x[1], x[2]) },
	"linear 3-d, no bias": func(x tensors) *ops.Tensor { return x[0].Linear(x[1], nil) },

	"div":                  func(x tensors) *ops.Tensor { return x[0].Div(x[1].Shift(3)) },
	"exp":                  func(x tensors) *ops.Tensor { return x[0].Exp() },
	"log":                  func(x tensors) *ops.Tensor { return x[0].Shift(3).Log() },
	"sqrt":                 func(x tensors) *ops.Tensor { return x[0].Shift(3).Sqrt() },
	"silu":                 func(x tensors) *ops.Tensor { return x[0].SiLU() },
	"add, broadcast":       func(x tensors) *ops.Tensor { return x[0].Add(x[1]) },
	"mul by a scalar":      func(x tensors) *ops.Tensor { return x[0].Mul(x[1]) },
	"transpose":            func(x tensors) *ops.Tensor { return x[0].Transpose(3, 1) },
	"transpose the last":   func(x tensors) *ops.Tensor { return x[0].Transpose(-2, -1) },
	"slice":                func(x tensors) *ops.Tensor { return x[0].Slice(1, 0, 3) },
	"slice the last":       func(x tensors) *ops.Tensor { return x[0].Slice(-1, 1, 5) },
	"concat":               func(x tensors) *ops.Tensor { return x[0].Concat(1, x[1:]...) },
	"sum along":            func(x tensors) *ops.Tensor { return x[0].SumAlong(1) },
	"mean along the last":  func(x tensors) *ops.Tensor { return x[0].MeanAlong(-1) },
	"max along":            func(x tensors) *ops.Tensor { return x[0].MaxAlong(1) },
	"max along the last":   func(x tensors) *ops.Tensor { return x[0].MaxAlong(-1) },
	"softmax":              func(x tensors) *ops.Tensor { return x[0].Softmax(1) },
	"log-softmax":          func(x tensors) *ops.Tensor { return x[0].LogSoftmax(-1) },
	"kl divergence":        func(x tensors) *ops.Tensor { return x[0].KLDivergence(x[1]) },
	"matmul":               func(x tensors) *ops.Tensor { return x[0].Cast(device.Float32).MatMul(x[1].Cast(device.Float32)) },
	"matmul by one matrix": func(x tensors) *ops.Tensor { return x[0].MatMul(x[1]) },
	"attention, padded":    func(x tensors) *ops.Tensor { return x[0].Attention(x[1], x[2], padded) },

	"conv2d":                     func(x tensors) *ops.Tensor { return x[0].Conv2d(x[1], x[2], ops.ConvOptions{Stride: 2, Padding: 1}) },
	"conv2d oblong, no bias":     func(x tensors) *ops.Tensor { return x[0].Conv2d(x[1], nil, ops.ConvOptions{}) },
	"group norm":                 func(x tensors) *ops.Tensor { return x[0].GroupNorm(2, x[1], x[2], ops.GroupNormOptions{}) },
	"group norm 2-d, not affine": func(x tensors) *ops.Tensor { return x[0].GroupNorm(2, nil, nil, ops.GroupNormOptions{}) },
	"max pool":                   func(x tensors) *ops.Tensor { return x[0].MaxPool2d(ops.Window{Size: 2}) },
	"max pool overlapping":       func(x tensors) *ops.Tensor { return x[0].MaxPool2d(overlapping) },
	"average pool":               func(x tensors) *ops.Tensor { return x[0].AvgPool2d(ops.Window{Size: 2}) },
	"average pool overlapping":   func(x tensors) *ops.Tensor { return x[0].AvgPool2d(overlapping) },
	"global average pool":        func(x tensors) *ops.Tensor { return x[0].GlobalAvgPool2d(ops.ChannelsFirst) },

	"layer norm":                func(x tensors) *ops.Tensor { return x[0].LayerNorm(x[1], x[2], 1e-5) },
	"layer norm, not affine":    func(x tensors) *ops.Tensor { return x[0].LayerNorm(nil, nil, 1e-5) },
	"rms norm":                  func(x tensors) *ops.Tensor { return x[0].RMSNorm(x[1], 0.01) },
	"gelu":                      func(x tensors) *ops.Tensor { return x[0].GELU() },
	"gelu-tanh":                 func(x tensors) *ops.Tensor { return x[0].GELUTanh() },
	"swiglu":                    func(x tensors) *ops.Tensor { return x[0].SwiGLU(x[1]) },
	"rotary":                    func(x tensors) *ops.Tensor { return rotary(x[0], 1, 0.3, 0.01) },
	"attention":                 func(x tensors) *ops.Tensor { return x[0].Attention(x[1], x[2], ops.AttentionOptions{Scale: 0.4}) },
	"attention grouped, causal": func(x tensors) *ops.Tensor { return x[0].Attention(x[1], x[2], causal) },
	"packed attention":          func(x tensors) *ops.Tensor { return x[0].PackedAttention(causal) },
	"linear cross-entropy":      func(x tensors) *ops.Tensor { return x[0].LinearCrossEntropy(x[1:], labels, ops.HeadOptions{}) },
}

// A fixture is what PyTorch made of one operator, in each floating type.
type fixture struct {
	Name       string
	Inputs     []array
	OutputGrad array
	Answers    map[string]struct {
		DType  string
		Output array
		Grads  []array
	}
}

func eachFixture(t *testing.T, test func(t *testing.T, f fixture)) {
	t.Helper()
	var fixtures []fixture
	for _, file := range []string{"testdata/operators.json", "testdata/transformer.json"} {
		data, err := os.ReadFile(file)
		require.NoError(t, err)
		var some []fixture
		require.NoError(t, json.Unmarshal(data, &some))
		fixtures = append(fixtures, some...)
	}
	require.Len(t, fixtures, len(operators))
	for _, f := range fixtures {
		t.Run(f.Name, func(t *testing.T) { test(t, f) })
	}
}

func watchAll(tape *ops.Tape, dtype device.DType, arrays []array) tensors {
	xs := make(tensors, len(arrays))
	for i, a := range arrays {
		xs[i] = a.on(tape).Cast(dtype).Watch()
	}
	return xs
}

// assertClose allows an error relative to the largest value: one unit in the last place of a 16-bit type,
// where only the final rounding may differ, and eight of float32, where the order of sums shows.
func assertClose(t *testing.T, want array, got *ops.Tensor, what string) {
	t.Helper()
	assertWithin(t, 1, want, got, what)
}

// assertWithin is assertClose for a result that has been through so many roundings to 16 bits.
func assertWithin(t *testing.T, roundings float64, want array, got *ops.Tensor, what string) {
	t.Helper()
	require.True(t, slices.Equal(want.Shape, got.Shape()), "%s has shape %v, not %v", what, got.Shape(), want.Shape)
	tolerance := map[device.DType]float64{device.Float32: 0x1p-20, device.BFloat16: roundings * 0x1p-7, device.Float16: roundings * 0x1p-10}[got.DType()]
	largest := float64(max(slices.Max(want.Values), -slices.Min(want.Values)))
	assert.InDeltaSlice(t, want.Values, floats(t, got), tolerance*largest, "%s in %v", what, got.DType())
}

func TestOperatorsMatchPyTorch(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		devicetest.Each(t, func(t *testing.T, on device.Device) {
			roundings := 1.0
			if strings.Contains(f.Name, "attention") && strings.HasPrefix(on.String(), "cuda") {
				roundings++ // Tensor cores take the weights in 16 bits.
			}
			for _, dtype := range floatTypes {
				tape, want := newTape(t, ops.Options{Device: on}), f.Answers[dtype.String()]
				xs := watchAll(tape, dtype, f.Inputs)
				y := operators[f.Name](xs)
				require.NoError(t, tape.Err())
				assert.Equal(t, want.DType, y.DType().String())
				assertWithin(t, roundings, want.Output, y, "the result")
				for i, grad := range backward(t, y, ops.BackwardOptions{Inputs: xs, Grad: f.OutputGrad.on(tape)}) {
					assert.Equal(t, dtype, grad.DType())
					assertWithin(t, roundings, want.Grads[i], grad, fmt.Sprint("gradient ", i))
				}
			}
		})
	})
}

func TestGradientsMatchFiniteDifferences(t *testing.T) {
	const step = 1.0 / 512
	eachFixture(t, func(t *testing.T, f fixture) {
		// The fixtures' values sit on kinks on purpose. These are several steps away from any.
		point := spreadOut(f.Inputs)
		objective := func() (sum float64) {
			tape := ops.NewTape(t.Context(), ops.Options{})
			defer tape.Close()
			for i, v := range floats(t, operators[f.Name](watchAll(tape, device.Float32, point))) {
				sum += float64(v) * float64(f.OutputGrad.Values[i])
			}
			return sum
		}
		tape := newTape(t, ops.Options{})
		xs := watchAll(tape, device.Float32, point)
		for i, grad := range backward(t, operators[f.Name](xs), ops.BackwardOptions{Inputs: xs, Grad: f.OutputGrad.on(tape)}) {
			for j, got := range floats(t, grad) {
				v := &point[i].Values[j]
				*v += step
				above := objective()
				*v -= 2 * step
				below := objective()
				*v += step
				assert.InDelta(t, (above-below)/(2*step), got, 2e-3, "input %d, element %d", i, j)
			}
		}
	})
}

// spreadOut returns arrays of the same shapes, whose values are distinct odd multiples of 1/128.
func spreadOut(like []array) []array {
	const points, stride = 256, 97 // coprime, so every point is visited once
	arrays, next := make([]array, len(like)), 0
	for i, a := range like {
		arrays[i] = array{a.Shape, make([]float32, len(a.Values))}
		for j := range a.Values {
			arrays[i].Values[j] = float32(2*(next*stride%points)+1-points) / 128
			next++
		}
	}
	return arrays
}

func TestAnyInputCanBeAWeight(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		on := devicetest.Opaque(t)
		tape, k := newTape(t, ops.Options{Device: on}), newKeeper(t, on)
		var weights tensors
		for i, a := range f.Inputs {
			weights = append(weights, tape.Weight(k.weight(fmt.Sprint(i), device.Float32, a)))
		}
		backward(t, operators[f.Name](weights), ops.BackwardOptions{Sinks: k.sinks, Grad: f.OutputGrad.on(tape)})
		for i, want := range f.Answers["float32"].Grads {
			assertClose(t, want, array{want.Shape, k.grads[fmt.Sprint(i)]}.on(tape), fmt.Sprint("gradient ", i))
		}
	})
}

func TestAGradientHasTheSameBitsAloneAsWithTheOthers(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		for _, dtype := range floatTypes {
			tape := newTape(t, ops.Options{Device: devicetest.Opaque(t)})
			xs, dy := watchAll(tape, dtype, f.Inputs), f.OutputGrad.on(tape)
			for i, together := range backward(t, operators[f.Name](xs), ops.BackwardOptions{Inputs: xs, Grad: dy}) {
				only := make(tensors, len(xs))
				for j, x := range xs {
					only[j] = x.Detach()
				}
				only[i] = xs[i]
				alone := backward(t, operators[f.Name](only), ops.BackwardOptions{Inputs: xs[i : i+1], Grad: dy})
				assert.Equal(t, floats(t, together), floats(t, alone[0]), "input %d in %v", i, dtype)
			}
		}
	})
}

func TestSignIgnoresWhatIsNotFinite(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape := newTape(t, ops.Options{Device: on})
		for _, dtype := range floatTypes {
			x := vector(3, -0.01, 0, float32(math.Copysign(0, -1)), nan, -nan, inf, -inf).on(tape).Cast(dtype)
			assert.Equal(t, []float32{1, -1, 0, 0, 0, 0, 0, 0}, floats(t, x.Sign()))
		}
		extremes := vector(math.MaxFloat32, -math.MaxFloat32, math.SmallestNonzeroFloat32, -math.SmallestNonzeroFloat32)
		assert.Equal(t, []float32{1, -1, 1, -1}, floats(t, extremes.on(tape).Sign()))
	})
}

// A step is skipped for a NaN only if no operator on the way hides it.
func TestNaNIsNeverHidden(t *testing.T) {
	eachFixture(t, func(t *testing.T, f fixture) {
		f.Inputs[0].Values[1] = nan
		y := operators[f.Name](watchAll(newTape(t, ops.Options{}), device.Float32, f.Inputs))
		assert.True(t, slices.ContainsFunc(floats(t, y), func(v float32) bool { return math.IsNaN(float64(v)) }))
	})
}

func TestArgMax(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape := newTape(t, ops.Options{Device: on})
		for _, dtype := range floatTypes {
			best := array{[]int{2, 2, 3}, []float32{1, 3, 2, 5, 5, 4, 9, nan, nan, -inf, -inf, -1}}.on(tape).Cast(dtype).ArgMax()
			places, err := best.Flatten().Ints()
			require.NoError(t, err)
			assert.Equal(t, []int32{1, 0, 1, 2}, places)
			assert.Equal(t, "int32[2 2]", best.String())
		}
	})
}

func TestCrossEntropyOfExtremeLogits(t *testing.T) {
	tape := newTape(t, ops.Options{})
	logits := array{[]int{3, 2}, []float32{1e30, 1e30, 1000, -1000, 0, -inf}}.on(tape).Watch()
	losses := logits.CrossEntropy([]int32{0, 1, 0})
	assert.InDeltaSlice(t, []float32{math.Ln2, 2000, 0}, floats(t, losses), 1e-7)
	assert.InDeltaSlice(t, []float32{-0.5, 0.5, 1, -1, 0, 0}, floats(t, backward(t, losses.Sum(), inputs(logits))[0]), 1e-7)
}

func TestSumsOfHalvesDoNotOverflow(t *testing.T) {
	sum, err := newTape(t, ops.Options{}).Full(device.Float16, 3, 70_000).Sum().Item()
	require.NoError(t, err)
	assert.InDelta(t, 210_000, sum, 0)
}

func TestGroupNormUnderALargeMean(t *testing.T) {
	tape := newTape(t, ops.Options{})
	x := array{[]int{2, 1, 4}, []float32{10000, 10001, 10002, 10003, 7, 7, 7, 7}}.on(tape)
	y := x.GroupNorm(1, nil, vector(2).on(tape), ops.GroupNormOptions{})
	assert.InDeltaSlice(t, []float32{0.6584, 1.5528, 2.4472, 3.3416, 2, 2, 2, 2}, floats(t, y), 1e-4)
}

func TestMixedTypes(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape, k := newTape(t, ops.Options{Device: on}), newKeeper(t, on)
		x := array{[]int{1, 2}, []float32{1 + 0x1p-10, -1}}.on(tape).Watch()
		w := tape.Weight(k.weight("w", device.BFloat16, array{[]int{1, 2}, []float32{1, 1}}))

		y := x.Linear(w, nil)
		assert.Equal(t, device.BFloat16, y.DType())
		assert.Equal(t, []float32{0}, floats(t, y), "the input is rounded to the weight's type")
		assert.Equal(t, device.Float32, backward(t, y, inputs(x))[0].DType())

		half := x.Cast(device.Float16)
		assert.Equal(t, device.BFloat16, half.Reshape(1, 2, 1, 1).Conv2d(w.Reshape(1, 2, 1, 1), nil, ops.ConvOptions{}).DType())
		assert.Equal(t, device.Float16, half.GroupNorm(1, x.Reshape(2), w.Reshape(2), ops.GroupNormOptions{}).DType())
		assert.Equal(t, device.Float32, half.Add(w).DType())
		assert.Equal(t, []float32{2 + 0x1p-10, 0}, floats(t, half.Add(w)))
	})
}

func TestAWeightsGradientIsNotRounded(t *testing.T) {
	tape, k := newTape(t, ops.Options{}), newKeeper(t, device.CPU())
	w := tape.Weight(k.weight("w", device.BFloat16, vector(1))).Reshape(1, 1)
	backward(t, array{[]int{2, 1}, []float32{1024, 1}}.on(tape).Linear(w, nil).Sum(), ops.BackwardOptions{Sinks: k.sinks})
	assert.Equal(t, []float32{1025}, k.grads["w"])
}

func TestAddReLUIsAddAndReLU(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		tape := newTape(t, ops.Options{Device: on})
		for _, dtype := range floatTypes {
			xs := watchAll(tape, dtype, []array{noise(1, 3, 7), noise(2, 3, 7)})
			results := func(y *ops.Tensor) [][]float32 {
				grads := backward(t, y, ops.BackwardOptions{Inputs: xs, Grad: noise(3, 3, 7).on(tape)})
				return [][]float32{floats(t, y), floats(t, grads[0]), floats(t, grads[1])}
			}
			want := results(xs[0].Add(xs[1]).ReLU())
			assert.Equal(t, want, results(xs[0].AddReLU(xs[1])))
			assert.Equal(t, want, results(tape.Recompute(func() *ops.Tensor { return xs[0].AddReLU(xs[1]) })))
		}
	})
}
