package nn_test

import (
	"context"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// onEachRank runs body on each of so many ranks, with a model of the layer and a tape. The default rule is SGD at rate 1.
func onEachRank(t *testing.T, ranks int, layer nn.Layer, config zero.Config, body func(rank int, model *nn.Model, tape *ops.Tape) error) error {
	t.Helper()
	if config.Rule == nil {
		config.Rule = optim.NewSGD(1)
	}
	var on device.Device
	if config.Memory != nil {
		on = config.Memory.Device()
	}
	return comm.Run(t.Context(), ranks, func(ctx context.Context, group comm.Group) error {
		engine, err := zero.New(ctx, group, layer.Specs(0), config)
		if err != nil {
			return err
		}
		defer engine.Abort()
		model, err := nn.Bind(engine, layer)
		if err != nil {
			return err
		}
		tape := ops.NewTape(ctx, ops.Options{Device: on})
		defer tape.Close()
		if err := body(group.Rank(), model, tape); err != nil {
			return err
		}
		if err := tape.Err(); err != nil {
			return err
		}
		return engine.Close(ctx)
	})
}

// onEachDevice runs test with a pool on each kind of device.
func onEachDevice(t *testing.T, test func(t *testing.T, config zero.Config)) {
	t.Helper()
	devicetest.Each(t, func(t *testing.T, on device.Device) { test(t, zero.Config{Memory: newPool(t, offload.Budget{On: on})}) })
}

// valuesOf leaves any error on x's tape.
func valuesOf(x *ops.Tensor) []float32 {
	values, _ := x.Floats()
	return values
}

// runningStats returns the mean, the variance and the count of the layer "bn", in a row.
func runningStats(model *nn.Model, tape *ops.Tape) (values []float32) {
	for _, name := range []string{"bn.running_mean", "bn.running_var", "bn.num_batches_tracked"} {
		values = append(values, valuesOf(model.Buffer(tape, name))...)
	}
	return values
}

// column returns a watched batch of one channel.
func column(tape *ops.Tape, values ...float32) *ops.Tensor {
	return tape.Tensor(device.Floats(values), len(values), 1).Watch()
}

var syncedChannel = nn.BatchNorm("bn", 1, nn.BatchNormOptions{Sync: true})

func TestSyncBatchNormTakesEmptyBatches(t *testing.T) {
	onEachDevice(t, func(t *testing.T, config zero.Config) {
		batches, outputs := [][]float32{{1, 3}, {}, {5}}, [][]float32{{-1.2247, 0}, {}, {1.2247}}
		require.NoError(t, onEachRank(t, 3, syncedChannel, config, func(rank int, model *nn.Model, tape *ops.Tape) error {
			for _, round := range []struct{ x, y, stats []float32 }{
				{nil, []float32{}, []float32{0, 1, 0}},
				{batches[rank], outputs[rank], []float32{0.3, 1.3, 1}},
				{nil, []float32{}, []float32{0.3, 1.3, 1}},
			} {
				x := column(tape, round.x...)
				y := model.Forward(x)
				assert.InDeltaSlice(t, round.y, valuesOf(y), 1e-4)
				grads, err := model.Backward(y.Sum(), nn.BackwardOptions{Inputs: []*ops.Tensor{x}})
				if err != nil {
					return err
				}
				assert.InDeltaSlice(t, make([]float32, len(round.x)), valuesOf(grads[0]), 1e-6, "the outputs' sum is a constant")
				result, err := model.Engine().Step(tape.Context())
				if err != nil {
					return err
				}
				assert.False(t, result.Skipped)
				assert.InDeltaSlice(t, round.stats, runningStats(model, tape), 1e-6)
			}
			return nil
		}))
	})
}

func TestSyncBatchNormCountsBeyondFloat16(t *testing.T) {
	onEachDevice(t, func(t *testing.T, config zero.Config) {
		const n = 70_000
		config.Precision = device.Float16
		require.NoError(t, onEachRank(t, 2, syncedChannel, config, func(rank int, model *nn.Model, tape *ops.Tape) error {
			y := model.Forward(tape.Full(device.Float16, float32(1+2*rank), n, 1))
			assert.Equal(t, device.Float16, y.DType())
			assert.True(t, slices.Equal(slices.Repeat([]float32{float32(2*rank - 1)}, n), valuesOf(y)), "the mean is 2, and the variance 1")
			assert.Equal(t, device.Float32, model.Buffer(tape, "bn.running_var").DType())
			assert.Equal(t, []float32{0.2, 0.9 + 0.1*(2.0*n)/(2*n-1), 1}, runningStats(model, tape))
			return nil
		}))
	})
}

func TestRunningStatsMoveOnceUnderRecomputationAndOnlyInTraining(t *testing.T) {
	require.NoError(t, onEachRank(t, 1, syncedChannel, zero.Config{}, func(_ int, model *nn.Model, tape *ops.Tape) error {
		for _, mode := range []nn.Mode{nn.Training, nn.Probing, nn.Evaluation} {
			loss := tape.Recompute(func() *ops.Tensor {
				y := model.In(mode).Forward(column(tape, 1, 3))
				defer y.Free()
				want := []float32{-1, 1}
				if mode == nn.Evaluation {
					want = []float32{0.8 / float32(math.Sqrt(1.1)), 2.8 / float32(math.Sqrt(1.1))}
				}
				assert.InDeltaSlice(t, want, valuesOf(y), 1e-4)
				return y.Mul(y).Sum() // whose rule needs y again
			})
			if _, err := model.Backward(loss, nn.BackwardOptions{}); err != nil {
				return err
			}
			assert.InDeltaSlice(t, []float32{0.2, 1.1, 1}, runningStats(model, tape), 1e-6)
		}
		return nil
	}))
}

func TestSyncBatchNormSurvivesALargeMean(t *testing.T) {
	onEachDevice(t, func(t *testing.T, config zero.Config) {
		for _, mean := range []float32{10000, 4e6} {
			for _, cuts := range [][]int{{0, 4}, {0, 3, 4}, {0, 1, 1, 4}} {
				require.NoError(t, onEachRank(t, len(cuts)-1, syncedChannel, config, func(rank int, model *nn.Model, tape *ops.Tape) error {
					x, want := []float32{mean, mean + 1, mean + 3, mean + 2}, []float32{-1.3416, -0.4472, 1.3416, 0.4472}
					lo, hi := cuts[rank], cuts[rank+1]
					assert.InDeltaSlice(t, want[lo:hi], valuesOf(model.Forward(column(tape, x[lo:hi]...))), 5e-5)
					constant := slices.Repeat([]float32{mean + 0.3}, hi-lo)
					assert.Equal(t, make([]float32, hi-lo), valuesOf(model.Forward(column(tape, constant...))))
					return nil
				}))
			}
		}
	})
}

func TestStatisticsThatAreNotFiniteAreNotTracked(t *testing.T) {
	onEachDevice(t, func(t *testing.T, config zero.Config) {
		layer := nn.BatchNorm("bn", 2, nn.BatchNormOptions{Sync: true})
		for _, bad := range []float64{math.NaN(), math.Inf(1), 1e30} {
			require.NoError(t, onEachRank(t, 2, layer, config, func(rank int, model *nn.Model, tape *ops.Tape) error {
				x := [][]float32{{1, 2, 3, 4}, {5, 6, 7, float32(bad)}}[rank]
				model.Forward(tape.Tensor(device.Floats(x), 2, 2))
				assert.Equal(t, []float32{0, 0, 1, 1, 0}, runningStats(model, tape))
				return nil
			}))
		}
	})
}

func TestOneValueInEachChannelIsAnErrorOnEveryRank(t *testing.T) {
	err := onEachRank(t, 2, syncedChannel, zero.Config{}, func(rank int, model *nn.Model, tape *ops.Tape) error {
		own := ops.NewTape(tape.Context(), ops.Options{})
		defer own.Close()
		x := column(own, make([]float32, rank)...)
		model.In(nn.Evaluation).Forward(x)
		assert.NoError(t, own.Err())
		model.Forward(x)
		assert.ErrorContains(t, own.Err(), "one value in each channel")
		assert.Equal(t, []float32{0, 1, 0}, runningStats(model, tape))
		return nil
	})
	require.NoError(t, err)
}
