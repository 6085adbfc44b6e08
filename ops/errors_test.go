package ops_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

func TestMistakesAreClearErrors(t *testing.T) {
	var tape *ops.Tape
	ones := func(shape ...int) *ops.Tensor { return tape.Full(device.Float32, 1, shape...) }
	back := func(y *ops.Tensor, options ops.BackwardOptions) {
		_, err := y.Backward(options)
		assert.Error(t, err)
	}
	leasing := func(values device.Buffer) *ops.Tensor {
		lease := func(context.Context) (device.Buffer, func(), error) { return values, nil, nil }
		return tape.Weight(ops.Weight{Name: "w", Shape: []int{2}, DType: device.Float32, Lease: lease})
	}
	view := func(x *ops.Tensor, rule ops.Rule) {
		tape.Apply(ops.Op{Name: "mine", Inputs: tensors{x, ones(3)}, Shape: x.Shape(), DType: x.DType(), Rules: []ops.Rule{rule}})
	}
	for _, c := range []struct {
		want    string
		mistake func()
	}{
		{"tensor: 3 values do not fill shape [2 2]", func() { tape.Tensor(device.Floats(make([]float32, 3)), 2, 2) }},
		{"full: a tensor cannot have shape [2 -1]", func() { ones(2, -1) }},
		{"full: a tensor cannot have shape", func() { ones(math.MaxInt/2, 4) }},
		{"full: int32 is not a floating type", func() { tape.Full(device.Int32, 1) }},
		{"add: shapes [2 3] and [3 2] differ", func() { ones(2, 3).Add(ones(3, 2)) }},
		{"expand: shape [2 3] does not broadcast to [3]", func() { ones(2, 3).Expand(3) }},
		{"expand: shape [1] does not broadcast to [-1]", func() { ones(1).Expand(-1) }},
		{"sum: shape [2 3] has no axis 2", func() { ones(2, 3).SumAlong(2) }},
		{"softmax: shape [] has no axis -1", func() { ones().Softmax(-1) }},
		{"transpose: shape [2 3] has no axis -3", func() { ones(2, 3).Transpose(-3, 0) }},
		{"max: axis 1 of shape [2 0] has nothing", func() { ones(2, 0).MaxAlong(1) }},
		{"slice: axis 0 of shape [2 3] has no indices 1 to 3", func() { ones(2, 3).Slice(0, 1, 3) }},
		{"concat: shapes [2 3] and [3 3] differ beside axis 1", func() { ones(2, 3).Concat(1, ones(3, 3)) }},
		{"concat: a tensor is nil", func() { ones(2).Concat(0, nil) }},
		{"matmul: shapes [2 3] and [2 3] are not", func() { ones(2, 3).MatMul(ones(2, 3)) }},
		{"matmul: shapes [3] and [3 2] are not", func() { ones(3).MatMul(ones(3, 2)) }},
		{"matmul: shapes [2 1 1] and [3 1 1] are not", func() { ones(2, 1, 1).MatMul(ones(3, 1, 1)) }},
		{"KL divergence: shapes [2 3] and [2 1] differ", func() { ones(2, 3).KLDivergence(ones(2, 1)) }},
		{"packed attention: Padding has 1 positions", func() { ones(1, 2, 3, 1, 1).PackedAttention(ops.AttentionOptions{Padding: []bool{false}}) }},
		{"mul: a tensor is nil", func() { ones(2).Mul(nil) }},
		{"relu: the tensor int32[] is not of a floating type", func() { ones(2).ArgMax().ReLU() }},
		{"relu: the tensor float32[2] has been freed", func() { x := ones(2); x.Free(); x.ReLU() }},
		{"sub: the tensor float32[] belongs to another tape", func() { ones().Sub(newTape(t, ops.Options{}).Full(device.Float32, 0)) }},
		{"clamp: nothing lies between 1 and 0", func() { ones().Clamp(1, 0) }},
		{"reshape: shape [2 3] cannot become [4 -1]", func() { ones(2, 3).Reshape(4, -1) }},
		{"reshape: shape [2 3] cannot become [-1 -1]", func() { ones(2, 3).Reshape(-1, -1) }},
		{"flatten: a scalar", func() { ones().Flatten() }},
		{"cast: int32 is not a floating type", func() { ones().Cast(device.Int32) }},
		{"argmax: shape [2 0]", func() { ones(2, 0).ArgMax() }},
		{"linear: input [2 3] and weight [4 5]", func() { ones(2, 3).Linear(ones(4, 5), nil) }},
		{"linear: weight [4 3] and bias [3]", func() { ones(2, 3).Linear(ones(4, 3), ones(3)) }},
		{"linear: a tensor is nil", func() { ones(2, 3).Linear(nil, nil) }},
		{"conv2d: input [1 2 5 5] and weight [4 3 1 1]", func() { ones(1, 2, 5, 5).Conv2d(ones(4, 3, 1, 1), nil, ops.ConvOptions{}) }},
		{"conv2d: weight [4 1 1 1] and bias [3]", func() { ones(1, 1, 5, 5).Conv2d(ones(4, 1, 1, 1), ones(3), ops.ConvOptions{}) }},
		{"conv2d: stride -1", func() { ones(1, 1, 5, 5).Conv2d(ones(1, 1, 1, 1), nil, ops.ConvOptions{Stride: -1}) }},
		{"must be from 0 to 32768", func() { ones(1, 1, 5, 5).Conv2d(ones(1, 1, 1, 1), nil, ops.ConvOptions{Padding: math.MaxInt}) }},
		{"only the batch may be empty", func() { ones(1, 1, 5, 5).Conv2d(ones(0, 1, 1, 1), nil, ops.ConvOptions{}) }},
		{"conv2d: input [1 1 5 2] with padding 0 is smaller", func() { ones(1, 1, 5, 2).Conv2d(ones(1, 1, 3, 3), nil, ops.ConvOptions{}) }},
		{"group norm: input [6] is not", func() { ones(6).GroupNorm(2, nil, nil, ops.GroupNormOptions{}) }},
		{"input [1 6] do not make 4 equal groups", func() { ones(1, 6).GroupNorm(4, nil, nil, ops.GroupNormOptions{}) }},
		{"group norm: input [1 6] and weight [2]", func() { ones(1, 6).GroupNorm(2, ones(2), nil, ops.GroupNormOptions{}) }},
		{"group norm: input [1 6] and bias [2]", func() { ones(1, 6).GroupNorm(2, nil, ones(2), ops.GroupNormOptions{}) }},
		{"group norm: eps is NaN", func() { ones(1, 6).GroupNorm(2, nil, nil, ops.GroupNormOptions{Eps: nan}) }},
		{"max pool: window {Size:0", func() { ones(1, 1, 4, 4).MaxPool2d(ops.Window{}) }},
		{"max pool: window {Size:3 Stride:0 Padding:2 Layout:0}", func() { ones(1, 1, 4, 4).MaxPool2d(ops.Window{Size: 3, Padding: 2}) }},
		{"average pool: input [1 1 4 2] is smaller", func() { ones(1, 1, 4, 2).AvgPool2d(ops.Window{Size: 3}) }},
		{"global average pool: input [4 4] is not", func() { ones(4, 4).GlobalAvgPool2d(ops.ChannelsFirst) }},
		{"max pool: input [1 0 4 4] is not [batch height width channels] with", func() { ones(1, 0, 4, 4).MaxPool2d(ops.Window{Size: 1, Layout: ops.ChannelsLast}) }},
		{"are not [batch height width in] and", func() { ones(1, 2, 5, 5).Conv2d(ones(4, 2, 1, 1), nil, ops.ConvOptions{Layout: ops.ChannelsLast}) }},
		{"conv2d: layout 2 is neither", func() { ones(1, 1, 1, 1).Conv2d(ones(1, 1, 1, 1), nil, ops.ConvOptions{Layout: 2}) }},
		{"global average pool: layout -1 is neither", func() { ones(1, 1, 1, 1).GlobalAvgPool2d(-1) }},
		{"to channels last: input [4] does not have both", func() { ones(4).ToChannelsLast() }},
		{"cross-entropy: logits [2 3] and labels [1]", func() { ones(2, 3).CrossEntropy([]int32{0}) }},
		{"sample 1 has label 3, but the classes are 0 to 2", func() { ones(2, 3).CrossEntropy([]int32{0, 3}) }},
		{"sample 0 has label -1", func() { ones(1, 3).CrossEntropy([]int32{-1}) }},
		{"item: the tensor float32[2] does not hold exactly one value", func() { _, _ = ones(2).Item() }},
		{"read: cannot copy 2 float32 values to a buffer of 2 int32", func() { _, _ = ones(2).Ints() }},
		{`weight: "w" has no Lease`, func() { tape.Weight(ops.Weight{Name: "w", DType: device.Float32}) }},
		{`weight: "w" cannot have shape [] and type int32`, func() { tape.Weight(ops.Weight{Name: "w", DType: device.Int32}) }},
		{`sum: the lease of weight "w" gave 1 float32 values`, func() { leasing(device.Floats([]float32{1})).Sum() }},
		{"gave 2 float32 values on cpu, not 2 float32 on opaque", func() { leasing(device.Floats([]float32{1, 2})).Sum() }},
		{"backward: the tensor float32[] depends on no watched tensor", func() { x := ones(); back(x.ReLU(), inputs(x)) }},
		{"backward: no gradient is asked for", func() { back(ones().Watch(), inputs()) }},
		{"backward: no gradient flows to input 0", func() { x := ones(); back(x.Watch(), inputs(x)) }},
		{"backward: no gradient flows to input 1", func() { x := ones().Watch(); back(x.ReLU(), inputs(x, ones().Watch())) }},
		{"backward: a tensor is nil", func() { back(ones().Watch(), inputs(nil)) }},
		{"float32[2] is not one value, so Grad must be set", func() { x := ones(2).Watch(); back(x, inputs(x)) }},
		{"shape [3] is not the tensor's, [2]", func() { x := ones(2).Watch(); back(x, ops.BackwardOptions{Inputs: tensors{x}, Grad: ones(3)}) }},
		{"mine: an operator needs a Forward", func() { tape.Apply(ops.Op{Name: "mine", DType: device.Float32}) }},
		{"mine: float32[2] cannot be viewed as float16[2]", func() {
			tape.Apply(ops.Op{Name: "mine", Inputs: tensors{ones(2)}, Shape: []int{2}, DType: device.Float16})
		}},
		{"mine: a rule is for input 2 of 2", func() { view(ones(2), ops.Rule{For: []int{2}}) }},
		{"mine: a rule reads input 5 of 2", func() { view(ones(2), ops.Rule{Reads: []int{5}}) }},
		{"mine: a rule with no Run cannot pass", func() { view(ones(2), ops.Rule{For: []int{1}}) }},
		{"mine: a result of type int32 has no gradient", func() { view(ones(2).ArgMax(), ops.Rule{}) }},
	} {
		tape = newTape(t, ops.Options{Device: devicetest.Opaque(t)})
		c.mistake()
		assert.ErrorContains(t, tape.Err(), c.want)
	}
}

func TestBadOptionsAreErrors(t *testing.T) {
	on := devicetest.Opaque(t)
	for want, options := range map[string]ops.Options{
		"an Allocator needs both Alloc and Free":                              {Allocator: ops.Allocator{Alloc: on.Alloc}},
		"a SaveHook needs all":                                                {SaveHook: ops.SaveHook{Discard: func(any) {}}},
		"the allocator gave 1 float32 values on opaque, not 1 float32 on cpu": {Allocator: ops.Allocator{Alloc: on.Alloc, Free: on.Free}},
		"backward: the tape was made with NoGrad":                             {NoGrad: true},
	} {
		x := newTape(t, options).Full(device.Float32, 1).Watch()
		_, err := x.Backward(inputs(x))
		assert.ErrorContains(t, err, want)
	}
}

func TestTheFirstErrorSticks(t *testing.T) {
	first := errors.New("first")
	eachFixture(t, func(t *testing.T, f fixture) {
		m := &meter{}
		tape := newTape(t, m.options())
		sound := watchAll(tape, device.Float32, f.Inputs)
		tape.Fail(first)
		m.lens = nil
		for _, xs := range []tensors{sound, watchAll(tape, device.Float32, f.Inputs)} {
			y := operators[f.Name](xs)
			_, err := y.Backward(inputs(xs...))
			require.Same(t, first, err)
			_, err = y.Floats()
			require.Same(t, first, err)
			y.Free()
		}
		assert.Empty(t, m.lens)
	})
}

func TestATensorCannotOutliveItsTape(t *testing.T) {
	tape := newTape(t, ops.Options{Device: devicetest.CPU(t)})
	x := vector(1).on(tape).Watch()
	y := x.ReLU()
	tape.Close()
	_, err := y.Item()
	require.EqualError(t, err, "the tape is closed")
	_, err = y.Backward(inputs(x))
	require.EqualError(t, err, "the tape is closed")
	x.Free()
}

func TestCancellingStopsForwardAndBackward(t *testing.T) {
	cause := errors.New("enough")
	ctx, cancel := context.WithCancelCause(t.Context())
	training, evaluation, k := ops.NewTape(ctx, ops.Options{}), ops.NewTape(ctx, ops.Options{}), newKeeper(t, device.CPU())
	defer training.Close()
	defer evaluation.Close()
	loss := network(k, device.Float32, images.on(training))
	k.refuse = func() error { cancel(cause); return nil }

	_, err := loss.Backward(ops.BackwardOptions{Sinks: k.sinks})
	require.ErrorIs(t, err, cause)
	assert.Equal(t, weightNames[:2], k.arrivals)
	assert.ErrorIs(t, images.on(evaluation).Tape().Err(), cause)
}
