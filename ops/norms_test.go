package ops_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

// A normCase is one combination from scripts/norm_fixtures.py, in a layout and with some gradients wanted.
type normCase struct {
	X, OutputGrad, Weight, Bias, Mean, Variance array
	normAnswer

	kind   string
	layout ops.Layout
	wanted []int // of the input, the weight and the bias; the others are frozen
}

type normAnswer struct {
	DType, Params     string
	Evaluate, Tracked bool
	Output            array
	Grads, Running    []array
}

func eachNormCase(t *testing.T, kind string, test func(t *testing.T, c normCase)) {
	t.Helper()
	data, err := os.ReadFile("testdata/" + kind + "norm.json")
	require.NoError(t, err)
	var fixtures []struct {
		X, OutputGrad, Weight, Bias, Mean, Variance array
		Answers                                     []normAnswer
	}
	require.NoError(t, json.Unmarshal(data, &fixtures))
	require.Len(t, fixtures, 3)
	for _, f := range fixtures {
		for _, a := range f.Answers {
			for _, layout := range []ops.Layout{ops.ChannelsFirst, ops.ChannelsLast} {
				name := fmt.Sprintf("%v %s, parameters %s, layout %d, evaluate %t, tracked %t", f.X.Shape, a.DType, a.Params, layout, a.Evaluate, a.Tracked)
				t.Run(name, func(t *testing.T) {
					test(t, normCase{f.X, f.OutputGrad, f.Weight, f.Bias, f.Mean, f.Variance, a, kind, layout, []int{0, 1, 2}[:len(a.Grads)]})
				})
			}
		}
	}
}

func typeNamed(name string) device.DType {
	return floatTypes[slices.IndexFunc(floatTypes, func(t device.DType) bool { return t.String() == name })]
}

// part returns samples lo to hi of a channels-first array, in the case's layout.
func (c normCase) part(a array, lo, hi int) array {
	size, channels := len(a.Values)/a.Shape[0], a.Shape[1]
	values := slices.Clone(a.Values[lo*size : hi*size])
	if c.layout == ops.ChannelsFirst {
		return array{slices.Concat([]int{hi - lo}, a.Shape[1:]), values}
	}
	for i := range values {
		values[i] = a.Values[(lo+i/size)*size+i%channels*(size/channels)+i%size/channels]
	}
	return array{slices.Concat([]int{hi - lo}, a.Shape[2:], a.Shape[1:2]), values}
}

// A normOutcome is what one rank computed.
type normOutcome struct {
	y     *ops.Tensor
	grads tensors // those that were wanted
	moved ops.RunningStats
}

// run takes samples lo to hi forward and backward.
func (c normCase) run(tape *ops.Tape, group comm.Group, lo, hi int) (o normOutcome, err error) {
	in := tensors{c.part(c.X, lo, hi).on(tape).Cast(typeNamed(c.DType)), nil, nil}
	if c.Params != "" {
		in[1], in[2] = c.Weight.on(tape).Cast(typeNamed(c.Params)), c.Bias.on(tape).Cast(typeNamed(c.Params))
	}
	var leaves tensors
	for _, i := range c.wanted {
		in[i] = in[i].Watch()
		leaves = append(leaves, in[i])
	}
	if c.kind == "group" {
		o.y = in[0].GroupNorm(2, in[1], in[2], ops.GroupNormOptions{Eps: 1e-3, Layout: c.layout})
	} else {
		options := ops.BatchNormOptions{Eps: 1e-3, Momentum: 0.25, Layout: c.layout, Evaluate: c.Evaluate, Group: group}
		if c.Tracked {
			options.Running = ops.RunningStats{Mean: c.Mean.on(tape), Variance: c.Variance.on(tape), Batches: tape.Full(device.Float32, 7)}
		}
		o.y, o.moved = in[0].BatchNorm(in[1], in[2], options)
	}
	o.grads, err = o.y.Backward(ops.BackwardOptions{Inputs: leaves, Grad: c.part(c.OutputGrad, lo, hi).on(tape)})
	return o, err
}

// check compares all that is the same on any number of ranks: not the parameters' gradients, but their types.
func (c normCase) check(t *testing.T, o normOutcome, lo, hi int) {
	t.Helper()
	assert.Equal(t, c.DType, o.y.DType().String())
	for k, i := range c.wanted {
		assert.Equal(t, []string{c.DType, c.Params, c.Params}[i], o.grads[k].DType().String())
	}
	if lo < hi {
		assertClose(t, c.part(c.Output, lo, hi), o.y, "the result")
	}
	if lo < hi && c.wanted[0] == 0 {
		assertClose(t, c.part(c.Grads[0], lo, hi), o.grads[0], "the input's gradient")
	}
	if !c.Tracked || c.Evaluate {
		assert.Zero(t, o.moved)
		return
	}
	assertClose(t, c.Running[0], o.moved.Mean, "the running mean")
	assertClose(t, c.Running[1], o.moved.Variance, "the running variance")
	assert.Equal(t, []float32{8}, floats(t, o.moved.Batches))
}

func TestNormsMatchPyTorchWithAnyInputsFrozen(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		cache := ops.NewCache(on)
		defer cache.Close()
		for _, kind := range []string{"group", "batch"} {
			eachNormCase(t, kind, func(t *testing.T, c normCase) {
				for _, c.wanted = range [][]int{{0}, {1}, {2}, {0, 1}, {0, 2}, {1, 2}, {0, 1, 2}}[:1<<len(c.Grads)-1] {
					tape := ops.NewTape(t.Context(), ops.Options{Device: on, Allocator: cache.Allocator()})
					o, err := c.run(tape, comm.Group{}, 0, c.X.Shape[0])
					require.NoError(t, err)
					c.check(t, o, 0, c.X.Shape[0])
					for k, i := range c.wanted {
						if i > 0 {
							assertClose(t, c.Grads[i], o.grads[k], "a parameter's gradient")
						}
					}
					tape.Close()
				}
			})
		}
	})
}

func TestSyncBatchNormIsBatchNormOnTheJoinedBatch(t *testing.T) {
	devicetest.Each(t, checkSyncBatchNorm)
}

func checkSyncBatchNorm(t *testing.T, on device.Device) {
	cache := ops.NewCache(on)
	t.Cleanup(cache.Close)
	eachNormCase(t, "batch", func(t *testing.T, c normCase) {
		if c.Evaluate && !c.Tracked {
			return // each rank uses its own batch
		}
		for _, cuts := range [][]int{{0, 4}, {0, 1, 4}, {0, 0, 4}, {0, 1, 2, 4}, {0, 3, 3, 4}} {
			outcomes, tapes := make([]normOutcome, len(cuts)-1), []*ops.Tape{}
			for range outcomes {
				tapes = append(tapes, newTape(t, ops.Options{Device: on, Allocator: cache.Allocator()}))
			}
			require.NoError(t, comm.Run(t.Context(), len(outcomes), func(_ context.Context, group comm.Group) (err error) {
				rank := group.Rank()
				outcomes[rank], err = c.run(tapes[rank], group, cuts[rank], cuts[rank+1])
				return err
			}))
			for rank, o := range outcomes {
				c.check(t, o, cuts[rank], cuts[rank+1])
				if o.moved.Mean != nil {
					assert.Equal(t, floats(t, outcomes[0].moved.Mean), floats(t, o.moved.Mean))
					assert.Equal(t, floats(t, outcomes[0].moved.Variance), floats(t, o.moved.Variance))
				}
			}
			for _, i := range c.wanted[1:] {
				sum := tapes[0].Full(device.Float32, 0, c.X.Shape[1])
				for _, o := range outcomes {
					sum = sum.Add(vector(floats(t, o.grads[i])...).on(tapes[0]))
				}
				assertClose(t, c.Grads[i], sum.Cast(typeNamed(c.Params)), "the ranks' sum of a parameter's gradient")
			}
		}
	})
}
