package offload_test

import (
	"context"
	"fmt"
	"io"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/swap"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// These tests watch the traffic under an engine whose every parameter is one chunk.
const (
	chunkLen   = 2 * unit / 4
	chunkBytes = 4 * chunkLen
)

type tappedDisk struct {
	swap.Disk
	read  func(offset int64)
	write func(block []byte, offset int64) (int, error)
}

func (d tappedDisk) ReadAt(block []byte, offset int64) (int, error) {
	if d.read != nil {
		d.read(offset)
	}
	return d.Disk.ReadAt(block, offset)
}

func (d tappedDisk) WriteAt(block []byte, offset int64) (int, error) { return d.write(block, offset) }

func model(chunks int) []zero.Spec {
	specs := make([]zero.Spec, chunks)
	for i := range specs {
		specs[i] = zero.Spec{Name: fmt.Sprint(i), Shape: []int{chunkLen}}
	}
	return specs
}

func onEngine(ctx context.Context, group comm.Group, chunks int, cfg zero.Config, body func(*zero.Engine) error) error {
	cfg.ChunkBytes = chunkBytes
	engine, err := zero.New(ctx, group, model(chunks), cfg)
	if err != nil {
		return err
	}
	defer engine.Abort()
	if err := body(engine); err != nil {
		return err
	}
	return engine.Close(ctx)
}

// step adds ones to every parameter, the last first.
func step(ctx context.Context, engine *zero.Engine) error {
	if err := engine.Backward(ctx, func(pass *zero.Pass) error {
		for _, p := range slices.Backward(engine.Params()) {
			if err := pass.Add(p, device.Floats(slices.Repeat([]float32{1}, chunkLen))); err != nil {
				return err
			}
		}
		return nil
	}); err != nil {
		return err
	}
	_, err := engine.Step(ctx)
	return err
}

// forward checks that every weight has one value.
func forward(ctx context.Context, t *testing.T, engine *zero.Engine, want float32) error {
	values := make([]float32, chunkLen)
	for _, p := range engine.Params() {
		lease, err := p.Acquire(ctx)
		if err != nil {
			return err
		}
		assert.NoError(t, lease.ReadFloats(values))
		lease.Release()
		assert.Equal(t, slices.Repeat([]float32{want}, chunkLen), values)
	}
	return nil
}

func TestFailedWriteIsAnErrorOnEveryRank(t *testing.T) {
	for _, fault := range []error{io.ErrShortWrite, syscall.ENOSPC} {
		failures := 0
		for k := int64(1); ; k++ {
			var writes atomic.Int64
			pools := []*offload.Pool{newPool(t, offload.Budget{}), newPool(t, offload.Budget{Host: 12 * chunkBytes, Dir: t.TempDir()})}
			sound := *pools[1].Disk()
			*pools[1].Disk() = tappedDisk{Disk: sound, write: func(block []byte, offset int64) (int, error) {
				if writes.Add(1) != k {
					return sound.WriteAt(block, offset)
				}
				n, _ := sound.WriteAt(block[:len(block)/2], offset)
				return n, fault
			}}
			var errs [2]error
			_ = comm.Run(t.Context(), 2, func(ctx context.Context, group comm.Group) error {
				cfg := zero.Config{Rule: optim.SGD{LR: 1, Momentum: 0.5}, Memory: pools[group.Rank()]}
				errs[group.Rank()] = onEngine(ctx, group, 8, cfg, func(engine *zero.Engine) error {
					for _, want := range []float32{-1, -2.5} {
						if err := step(ctx, engine); err != nil {
							return err
						}
						if err := forward(ctx, t, engine, want); err != nil {
							return err
						}
					}
					return nil
				})
				return errs[group.Rank()]
			})
			if writes.Load() < k {
				require.Zero(t, errs)
				break
			}
			if errs != [2]error{} { // a write made ahead of a need that never came harms nothing
				failures++
				assert.ErrorContains(t, errs[0], sound.Name())
				assert.ErrorContains(t, errs[1], sound.Name())
				assert.ErrorIs(t, errs[1], fault)
			}
		}
		assert.Greater(t, failures, 10)
	}
}

func poolThatCountsWaits(t *testing.T, pages int64) (*offload.Pool, *atomic.Int64) {
	waits := new(atomic.Int64)
	return newPool(t, offload.Budget{Host: pages * chunkBytes, Dir: t.TempDir(), Observe: func(e offload.Event) {
		if e.Kind == offload.Wait {
			waits.Add(1)
		}
	}}), waits
}

func TestDiskWorksWhileAnUpdateDoes(t *testing.T) {
	const chunks, planes = 8, 4
	pool, waits := poolThatCountsWaits(t, 3*planes)
	var mu sync.Mutex
	reads, sound := map[int64]int{}, *pool.Disk()
	*pool.Disk() = tappedDisk{Disk: sound, write: sound.WriteAt, read: func(offset int64) {
		mu.Lock()
		defer mu.Unlock()
		reads[offset]++
	}}

	// Each update is held until the disk is quiet. By then the next chunk must be in memory, so no pin waits.
	rule := optim.Custom{Name: "held", States: 2, Update: func(p optim.Piece) {
		if pool.Drain(); p.Param == "0" {
			waits.Store(0)
		}
	}}
	ctx, written := t.Context(), int64(0)
	require.NoError(t, onEngine(ctx, comm.Single(), chunks, zero.Config{Rule: rule, Memory: pool}, func(engine *zero.Engine) error {
		require.NoError(t, step(ctx, engine))
		require.NoError(t, engine.Wait(ctx))
		require.NoError(t, step(ctx, engine))
		pool.Drain()
		clear(reads)
		written = pool.Stats().Disk.In
		return engine.Wait(ctx)
	}))
	assert.Zero(t, waits.Load())
	assert.GreaterOrEqual(t, len(reads), (chunks-3)*planes)
	for offset, n := range reads {
		assert.Equal(t, 1, n, "reads at %d", offset)
	}
	assert.LessOrEqual(t, pool.Stats().Disk.In-written, int64(chunks*(planes-1)*chunkBytes), "weights and moments once")
}

// slowStep takes a step that computes for so long before each use of a weight that every copy ends.
func slowStep(t *testing.T, pool *offload.Pool, engine *zero.Engine) {
	ctx := t.Context()
	use := func(p *zero.Param) {
		pool.Drain()
		lease, err := p.Acquire(ctx)
		require.NoError(t, err)
		lease.Release()
	}
	for _, p := range engine.Params() {
		use(p)
	}
	require.NoError(t, engine.Backward(ctx, func(pass *zero.Pass) error {
		for _, p := range slices.Backward(engine.Params()) {
			use(p)
			require.NoError(t, pass.Add(p, device.Floats(make([]float32, chunkLen))))
		}
		return nil
	}))
	_, err := engine.Step(ctx)
	require.NoError(t, err)
}

func TestLearntStepNeverWaitsForADiskThatKeepsUp(t *testing.T) {
	pool, waits := poolThatCountsWaits(t, 24)
	require.NoError(t, onEngine(t.Context(), comm.Single(), 20, zero.Config{Rule: optim.NewAdamW(1), Memory: pool}, func(engine *zero.Engine) error {
		var waited, read []int64
		for range 6 {
			before := pool.Stats().Disk.Out
			slowStep(t, pool, engine)
			waited, read = append(waited, waits.Swap(0)), append(read, (pool.Stats().Disk.Out-before)/chunkBytes)
		}
		assert.Positive(t, waited[0])
		assert.Equal(t, []int64{0, 0, 0}, waited[3:], waited)
		assert.LessOrEqual(t, read[5], int64(5*20), "weights twice, and gradient and moments once, at most")
		return nil
	}))
}

func TestStateThatFitsTheDeviceSettlesThere(t *testing.T) {
	const chunks, state, weights = 24, 3 * chunkBytes, chunkBytes / 2 // the state is a chunk's master and two moments
	cfg := zero.Config{Rule: optim.NewAdamW(1), Precision: device.BFloat16, ChunkBytes: chunkBytes}
	f, err := zero.Measure(model(chunks), cfg, 1)
	require.NoError(t, err)
	devicetest.Accelerators(t, func(t *testing.T, on device.Device) {
		for _, fitting := range []int64{6, 16} {
			pool := newPool(t, offload.Budget{On: on, Device: f.Weights + f.Gradients + f.Least + fitting*state})
			cfg.Memory = pool
			var onHost []int64 // by step. All that is fetched is the new weights of the chunks that the host updates.
			require.NoError(t, onEngine(t.Context(), comm.Single(), chunks, cfg, func(engine *zero.Engine) error {
				for range 6 {
					before := pool.Stats().Device.In
					slowStep(t, pool, engine)
					onHost = append(onHost, (pool.Stats().Device.In-before)/weights)
				}
				return nil
			}))
			assert.Equal(t, slices.Repeat(onHost[3:4], 3), onHost[3:], onHost)
			assert.Positive(t, onHost[3])
			assert.LessOrEqual(t, onHost[3], chunks-fitting)
		}
	})
}
