package zero_test

import (
	"context"
	"fmt"
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/testkit/checkpointtest"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// Each layer of this model is a chunk.
const (
	placedWidth             = 4096
	weightsPage, floatsPage = 2 * placedWidth, 4 * placedWidth
)

// A placed run trains that model on ranks that share a pool.
type placed struct {
	ranks, depth, steps int
	zero.Config
}

func newPlaced(ranks int, stage zero.Stage, precision device.DType) placed {
	cfg := zero.Config{Rule: optim.NewAdamW(0.1), Clip: clip.ByNorm(1), Stage: stage, Precision: precision, ChunkBytes: floatsPage}
	return placed{ranks: ranks, depth: 8, steps: 2, Config: cfg}
}

func (p placed) footprint() zero.Footprint {
	return got(zero.Measure(layers(p.depth, placedWidth), p.Config, p.ranks))
}

// An outcome is what a placed run computed, and the traffic that it took.
type outcome struct {
	offload.Stats
	masters  []float64
	up, down int64 // bytes to and from the device, in the last step
}

// run takes steps whose gradients depend on the weights, and then saves, loads and reads the masters.
func (p placed) run(t *testing.T, budget offload.Budget) (o outcome) {
	p.Memory = got(offload.NewPool(budget))
	files := checkpointtest.New()
	require.NoError(t, comm.Run(deadline(t), p.ranks, func(ctx context.Context, group comm.Group) error {
		r := &rank{t: t, ctx: ctx, group: group, Engine: got(zero.New(ctx, group, layers(p.depth, placedWidth), p.Config))}
		defer r.Abort()
		for range p.steps {
			before := p.Memory.Stats().Device
			if r.descend(); r.id() == 0 {
				o.up, o.down = p.Memory.Stats().Device.In-before.In, p.Memory.Stats().Device.Out-before.Out
			}
		}
		r.KeepCheckpointsIn(files)
		must(r.Save(ctx, "/checkpoint"))
		must(r.Load(ctx, "/checkpoint"))
		for _, param := range r.Params() {
			if values := r.master(param); r.id() == 0 {
				for _, v := range values {
					o.masters = append(o.masters, float64(v))
				}
			}
		}
		return r.Close(ctx)
	}))
	require.NoError(t, p.Memory.Close())
	o.Stats = p.Memory.Stats()
	return o
}

// descend takes one clipped step, in which each element has a gradient of its own.
func (r *rank) descend() {
	for _, p := range r.Params() {
		got(p.Acquire(r.ctx)).Release()
	}
	must(r.Backward(r.ctx, func(pass *zero.Pass) error {
		for layer, p := range slices.Backward(r.Params()) {
			grad := r.read(p)
			for i := range grad {
				grad[i] += float32(math.Sin(float64(i + layer + r.id())))
			}
			must(pass.Add(p, device.Floats(grad)))
		}
		return nil
	}))
	require.Less(r.t, r.step().ClipFactor, 1.0)
}

func TestDeviceBudgetDecidesWhereUpdatesRun(t *testing.T) {
	devicetest.Accelerators(t, func(t *testing.T, on device.Device) {
		p := newPlaced(1, zero.Stage3, device.BFloat16)
		p.depth, p.steps = 24, 6
		f := p.footprint()
		uncapped := p.run(t, offload.Budget{On: on})
		assert.Zero(t, uncapped.Host, "with no cap, nothing leaves the device")

		t.Run("at the least, on the host", func(t *testing.T) {
			o := p.run(t, offload.Budget{On: on, Device: f.Least})
			assert.True(t, sameBits(uncapped.masters, o.masters))
			assert.LessOrEqual(t, o.Device.Peak, f.Least)
			assert.LessOrEqual(t, o.up, 2*f.Weights, "only weights go to the device, for forward and for backward")
			assert.Equal(t, f.Gradients, o.down, "and each gradient comes back once, with no state and no weights")
		})

		const private = 3 * floatsPage // a chunk's master and two moments
		for _, fitting := range []int64{6, 16} {
			t.Run(fmt.Sprint("with room for ", fitting, " chunks, those on the device"), func(t *testing.T) {
				limit := f.Weights + f.Gradients + f.Least + fitting*private
				o := p.run(t, offload.Budget{On: on, Device: limit})
				assert.True(t, sameBits(uncapped.masters, o.masters))
				assert.LessOrEqual(t, o.Device.Peak, limit)
				onHost := o.up / weightsPage
				assert.Equal(t, onHost*floatsPage, o.down, "new weights go up for each gradient that comes down, and state stays where it is")
				assert.Positive(t, onHost)
				assert.Less(t, onHost, int64(p.depth))
			})
		}
	})
}

func TestNoBudgetOfAnyTierChangesABit(t *testing.T) {
	devicetest.Accelerators(t, func(t *testing.T, on device.Device) {
		for _, p := range []placed{
			newPlaced(1, zero.Stage3, device.Float32),
			newPlaced(2, zero.Stage1, device.BFloat16),
			newPlaced(2, zero.Stage3, device.Float16),
		} {
			t.Run(fmt.Sprintf("ranks=%d/stage=%d/%v", p.ranks, p.Stage, p.Precision), func(t *testing.T) {
				f, want := p.footprint(), p.run(t, offload.Budget{On: on}).masters
				// No cap; room for updates; and the least, which only passes pages on, so that the device has to update.
				for _, host := range []int64{0, f.Kept() / 3, f.Chunk} {
					budget := offload.Budget{On: on, Device: int64(p.ranks) * f.Least, Host: host, Dir: t.TempDir()}
					o := p.run(t, budget)
					assert.True(t, sameBits(want, o.masters), "with %d bytes on the host", host)
					assert.LessOrEqual(t, o.Device.Peak, budget.Device)
					assert.Greater(t, o.Device.Out, f.Gradients)
					if host > 0 {
						assert.LessOrEqual(t, o.Host.Peak, host)
						assert.Greater(t, o.Disk.Out, f.State)
					}
				}
			})
		}
	})
}
