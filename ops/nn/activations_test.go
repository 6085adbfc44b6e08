package nn_test

import (
	"fmt"
	"testing"

	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// Its saved values straddle pages, and end off the arena's alignment.
var small = transformer{blocks: 2, width: 36, heads: 3, batch: 3, seq: 61}

func newActivations(t *testing.T, pool *offload.Pool, size nn.ActivationSize) *nn.Activations {
	t.Helper()
	activations := nn.NewActivations(pool, size)
	t.Cleanup(activations.Close)
	return activations
}

// leastBudget returns the least host memory in which a pool accepts activations of a size.
func leastBudget(t *testing.T, size nn.ActivationSize, dir string) int64 {
	t.Helper()
	pool := newPool(t, offload.Budget{Host: 1, Dir: dir})
	newActivations(t, pool, size)
	var refusal *offload.BudgetError
	require.ErrorAs(t, pool.Check(), &refusal)
	return refusal.Least
}

func eachWayToSave(t *testing.T, c transformer, test func(t *testing.T, c transformer, spill bool)) {
	t.Helper()
	for _, c.recompute = range []bool{false, true} {
		for _, spill := range []bool{false, true} {
			t.Run(fmt.Sprintf("recompute=%v,spill=%v", c.recompute, spill), func(t *testing.T) { test(t, c, spill) })
		}
	}
}

func TestADryRunsPeakIsTheRealOneAndSuffices(t *testing.T) {
	model, engine := build(t, small.layer(), zero.Config{})
	require.NoError(t, small.pass(t, model, ops.Options{}))
	want := gradOf(t, engine, "table")

	eachWayToSave(t, small, func(t *testing.T, c transformer, spill bool) {
		peak, _ := c.dryRun(t, spill)
		assert.Equal(t, spill, peak.Saved > 0)
		for _, dir := range []string{"", t.TempDir()} {
			pool := newPool(t, offload.Budget{On: devicetest.CPU(t), Host: leastBudget(t, peak, dir), Dir: dir})
			activations := newActivations(t, pool, peak)
			model, engine := build(t, c.layer(), zero.Config{})
			for range 2 {
				engine.ZeroGrad()
				require.NoError(t, c.pass(t, model, activations.Options()))
				assert.Equal(t, want, gradOf(t, engine, "table"))
				assert.Equal(t, peak, activations.Peak())
			}
			assert.Equal(t, spill && dir != "", pool.Stats().Disk.Out > 0)
		}
	})
}

func TestActivationsThatOutgrowTheirSizeGiveTheSameBitsAndPeak(t *testing.T) {
	c := small
	c.recompute = true
	peak, _ := c.dryRun(t, true)
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		pool := newPool(t, offload.Budget{On: on})
		model, engine := build(t, c.layer(), zero.Config{Memory: pool})
		require.NoError(t, c.pass(t, model, ops.Options{Device: on}))
		want := gradOf(t, engine, "table")
		for _, working := range []int64{0, peak.Working / 2, peak.Working} {
			activations := newActivations(t, pool, nn.ActivationSize{Working: working, Saved: 1})
			engine.ZeroGrad()
			require.NoError(t, c.pass(t, model, activations.Options()))
			assert.Equal(t, want, gradOf(t, engine, "table"))
			assert.Equal(t, peak, activations.Peak())
		}
	})
}

func TestLaterAndSmallerTapesTakeNothingMore(t *testing.T) {
	peak, _ := small.dryRun(t, true)
	system := &systemCounter{Allocator: hostmem.Allocator{}}
	pool := newPool(t, offload.Budget{On: device.Device(driver.NewHandle(nil, system))})
	activations := newActivations(t, pool, peak)
	model, _ := build(t, small.layer(), zero.Config{})
	require.NoError(t, small.pass(t, model, activations.Options()))
	first, c := system.calls, small
	for _, c.seq = range []int{61, 7, 60, 33, 61} {
		require.NoError(t, c.pass(t, model, activations.Options()))
	}
	assert.Equal(t, first, system.calls)
	assert.Equal(t, peak, activations.Peak())
	assert.Equal(t, offload.PageSize(int(peak.Working))+peak.Saved, pool.Stats().Host.Peak)
}

// A systemCounter counts the allocations that reach the system.
type systemCounter struct {
	memory.Allocator
	calls int
}

func (c *systemCounter) Allocate(size int) []byte { c.calls++; return c.Allocator.Allocate(size) }

func TestLittleOfWorkingMemoryIsLostToHoles(t *testing.T) {
	gpt2 := transformer{blocks: 12, width: 768, heads: 12, batch: 8, seq: 256, recompute: true}
	for _, spill := range []bool{false, true} {
		peak, live := gpt2.dryRun(t, spill)
		assert.InDelta(t, live, peak.Working, float64(2*4*gpt2.batch*gpt2.seq*gpt2.width+256), "two of its narrowest tensors, and the loss's padding")
	}
}

func TestAModelOf400BillionParametersHasADryRun(t *testing.T) {
	c := transformer{blocks: 126, width: 16384, heads: 128, batch: 1, seq: 2048, recompute: true}
	peak, _ := c.dryRun(t, true)
	stream := 4 * c.batch * c.seq * c.width
	assert.InEpsilon(t, (2*c.blocks+1)*stream, peak.Saved, 0.01, "the input of each half block and of the last norm")
}

func TestAnEngineRefusesABudgetThatActivationsHaveClaimed(t *testing.T) {
	pool := newPool(t, offload.Budget{Host: 8 << 20})
	activations := newActivations(t, pool, nn.ActivationSize{Working: 8 << 20})
	assert.Zero(t, pool.Stats().Host.Peak)
	_, err := zero.New(t.Context(), comm.Single(), small.layer().Specs(0), zero.Config{Rule: optim.NewSGD(1), Memory: pool})
	require.ErrorAs(t, err, new(*offload.BudgetError))
	activations.Close()
	build(t, small.layer(), zero.Config{Memory: pool})
}

func TestATapeThatOutgrowsThePoolFailsAndTheNextOneRuns(t *testing.T) {
	for _, spill := range []bool{false, true} {
		peak, _ := small.dryRun(t, spill)
		activations := newActivations(t, newPool(t, offload.Budget{On: devicetest.CPU(t), Host: leastBudget(t, peak, "")}), peak)
		model, engine := build(t, small.layer(), zero.Config{})
		larger := small
		larger.seq *= 2
		require.ErrorIs(t, larger.pass(t, model, activations.Options()), offload.ErrNoRoom)
		engine.ZeroGrad()
		require.NoError(t, small.pass(t, model, activations.Options()))
	}
}

func TestActivationsMayCloseBeforeTheirTape(t *testing.T) {
	activations := nn.NewActivations(newPool(t, offload.Budget{On: devicetest.CPU(t)}), nn.ActivationSize{Working: 1024, Saved: 1024})
	tape := ops.NewTape(t.Context(), activations.Options())
	defer tape.Close()
	x := tape.Full(device.Float32, 2, 1).Watch()
	y := x.Mul(x)
	x.Free()
	activations.Close()
	assert.Equal(t, []float32{4}, floats(t, y))
	assert.EqualError(t, y.Scale(2).Tape().Err(), "scale: the activations are closed")
}

func TestAnInvalidSizeFailsEveryTape(t *testing.T) {
	for _, size := range []nn.ActivationSize{{Working: -1}, {Saved: -1}, {Working: 1 << 62, Saved: 1 << 62}} {
		tape := ops.NewTape(t.Context(), newActivations(t, newPool(t, offload.Budget{}), size).Options())
		assert.ErrorContains(t, tape.Full(device.Float32, 0).Tape().Err(), "must be from 0 to 2^50 bytes")
		tape.Close()
	}
}

func TestWhatAFinishedTapeSavedIsNotWrittenToDisk(t *testing.T) {
	peak, _ := small.dryRun(t, true)
	pool := newPool(t, offload.Budget{Host: leastBudget(t, peak, ""), Dir: t.TempDir()})
	model, _ := build(t, small.layer(), zero.Config{})
	require.NoError(t, small.pass(t, model, newActivations(t, pool, peak).Options()))
	other := pool.Open(offload.Need{})
	pin, err := other.Pin(other.NewPage(int(peak.Saved/2)), offload.Write)
	require.NoError(t, err)
	pin.Release()
	assert.Zero(t, pool.Stats().Disk.In)
}
