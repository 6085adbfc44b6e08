package ops_test

import (
	"context"
	"errors"
	"slices"
	"testing"

	"github.com/apache/arrow/go/v15/arrow/memory"
	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/host/hostmem"
	"github.com/zeroshard/zeroshard/internal/testkit/devicetest"
	"github.com/zeroshard/zeroshard/ops"
)

// A shelf keeps saved values on the Go heap.
type shelf struct {
	kept           map[any][]byte
	packs, unpacks int
}

func newShelf(t *testing.T) *shelf {
	t.Helper()
	s := &shelf{kept: map[any][]byte{}}
	t.Cleanup(func() { assert.Empty(t, s.kept, "packed values that were never discarded") })
	return s
}

func (s *shelf) hook() ops.SaveHook {
	return ops.SaveHook{
		Pack: func(_ context.Context, values device.Buffer) (any, error) {
			s.packs++
			s.kept[s.packs] = make([]byte, values.Size())
			return s.packs, device.Copy(device.Bytes(s.kept[s.packs]), values.As(device.Byte))
		},
		Unpack: func(_ context.Context, handle any, dst device.Buffer) error {
			s.unpacks++
			return device.Copy(dst.As(device.Byte), device.Bytes(s.kept[handle]))
		},
		Discard: func(handle any) { delete(s.kept, handle) },
	}
}

func TestMemoryGoesWithItsLastView(t *testing.T) {
	m := &meter{}
	x := noise(0, 6).on(newTape(t, m.options()))
	views := tensors{x.Reshape(2, 3), x.Detach(), x.Watch(), x.Cast(device.Float32), x}
	for _, view := range views {
		assert.Equal(t, 24, m.live)
		view.Free()
		view.Free()
	}
	assert.Zero(t, m.live)
}

func TestBackwardFreesAsItGoes(t *testing.T) {
	const layers, size = 10, 4000
	m := &meter{}
	x := noise(0, size/4).on(newTape(t, m.options())).Watch()
	y := x.ReLU()
	for range layers - 1 {
		next := y.ReLU()
		y.Free()
		y = next
	}
	loss := y.Sum()
	y.Free()
	require.Equal(t, (1+layers)*size+4, m.live)

	backward(t, loss, inputs(x))
	assert.Equal(t, (1+layers+1)*size+8, m.peak, "one gradient, which each ReLU overwrites")
	assert.Equal(t, 2*size+4, m.live, "x, its gradient and the loss")
}

func TestOnlyWhatARuleWillReadIsSaved(t *testing.T) {
	saved := func(noGrad bool, frozen ...string) int {
		m := &meter{}
		options := m.options()
		options.NoGrad = noGrad
		x := images.on(newTape(t, options))
		loss := network(newKeeper(t, device.CPU()), device.Float32, x, frozen...)
		require.NoError(t, loss.Tape().Err())
		x.Free()
		loss.Free()
		return m.live
	}
	assert.Zero(t, saved(true))
	assert.Zero(t, saved(false, weightNames...))
	const logits, labels = 2 * classes, 2
	assert.Equal(t, 4*(logits+labels+digestsLen), saved(false, weightNames[1:]...))
}

func TestAHookTakesSavedValuesOutOfTheAllocator(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		plain := newKeeper(t, on)
		backward(t, network(plain, device.BFloat16, images.on(newTape(t, ops.Options{Device: on}))), ops.BackwardOptions{Sinks: plain.sinks})

		m, s := &meter{on: on}, newShelf(t)
		options := m.options()
		options.SaveHook = s.hook()
		x := images.on(newTape(t, options))
		loss := network(newKeeper(t, on), device.BFloat16, x)
		x.Free()
		packs := s.packs
		for _, retain := range []bool{true, false} {
			assert.Equal(t, 4, m.live, "only the loss is resident")
			assert.Len(t, s.kept, packs)
			k := newKeeper(t, on)
			backward(t, loss, ops.BackwardOptions{Sinks: k.sinks, Retain: retain})
			assert.Equal(t, plain.grads, k.grads)
		}
		assert.Equal(t, packs, s.packs, "nothing is packed twice")
		assert.Equal(t, 2*(packs+1), s.unpacks, "two rules read the digests of the logits")
		assert.Empty(t, s.kept)
	})
}

func TestAHookLeavesAloneWhatTheCallerHolds(t *testing.T) {
	s := newShelf(t)
	x := vector(3).on(newTape(t, ops.Options{SaveHook: s.hook()})).Watch()
	assert.Equal(t, []float32{6}, floats(t, backward(t, x.Mul(x), inputs(x))[0]))
	assert.Zero(t, s.packs)
}

// Each call that a tape makes to its caller's code fails in turn. The error must come out, and nothing may leak.
func TestEveryCallbackCanFail(t *testing.T) {
	errInjected := errors.New("injected")
	on := devicetest.Opaque(t)
	for failAt := 1; ; failAt++ {
		calls := 0
		fails := func() bool { calls++; return calls == failAt }
		m, s, k := &meter{on: on}, newShelf(t), newKeeper(t, on)
		options := m.options()
		options.Allocator.Alloc = func(dtype device.DType, n int) (device.Buffer, error) {
			if fails() {
				return device.Buffer{}, errInjected
			}
			return m.options().Allocator.Alloc(dtype, n)
		}
		options.SaveHook = ops.SaveHook{
			Pack: func(ctx context.Context, values device.Buffer) (any, error) {
				if fails() {
					return nil, errInjected
				}
				return s.hook().Pack(ctx, values)
			},
			Unpack: func(ctx context.Context, handle any, dst device.Buffer) error {
				if fails() {
					return errInjected
				}
				return s.hook().Unpack(ctx, handle, dst)
			},
			Discard: s.hook().Discard,
		}
		k.refuse = func() error {
			if fails() {
				return errInjected
			}
			return nil
		}
		tape := newTape(t, options)
		x := images.on(tape).Watch()
		_, err := network(k, device.Float16, x).Add(x.Sum()).Backward(ops.BackwardOptions{Inputs: tensors{x}, Sinks: k.sinks})
		tape.Close()
		require.Zero(t, m.live)
		if calls < failAt {
			require.NoError(t, err)
			require.Greater(t, calls, 50)
			return
		}
		require.ErrorIs(t, err, errInjected, "call %d", failAt)
	}
}

// A systemCounter counts the allocations that reach the system.
type systemCounter struct {
	memory.Allocator
	calls int
}

func (c *systemCounter) Allocate(size int) []byte { c.calls++; return c.Allocator.Allocate(size) }

func TestASteadyStepTakesNothingFromTheSystem(t *testing.T) {
	system := &systemCounter{Allocator: hostmem.Allocator{}}
	on := device.Device(driver.NewHandle(nil, system))
	cache := ops.NewCache(on)
	defer cache.Close()
	var calls []int
	for _, batch := range []int{300, 300, 299, 300} {
		tape, k := ops.NewTape(t.Context(), ops.Options{Device: on, Allocator: cache.Allocator()}), newKeeper(t, device.CPU())
		backward(t, network(k, device.Float32, noise(0, batch, 2, 6, 6).on(tape)), ops.BackwardOptions{Sinks: k.sinks})
		tape.Close()
		calls = append(calls, system.calls)
	}
	require.Positive(t, calls[0])
	assert.Equal(t, slices.Repeat(calls[:1], 4), calls)
}

func TestACacheReusesMemoryInStreamOrderAndMayCloseFirst(t *testing.T) {
	devicetest.Each(t, func(t *testing.T, on device.Device) {
		run := func(allocator ops.Allocator) map[string][]float32 {
			k := newKeeper(t, on)
			loss := network(k, device.Float32, images.on(newTape(t, ops.Options{Device: on, Allocator: allocator})))
			backward(t, loss, ops.BackwardOptions{Sinks: k.sinks})
			return k.grads
		}
		cache := ops.NewCache(on)
		defer cache.Close()
		want := run(ops.Allocator{})
		assert.Equal(t, want, run(cache.Allocator()))
		assert.Equal(t, want, run(cache.Allocator()))
	})
}

func TestWhatSeveralRulesOfAnOperatorReadIsUnpackedOnce(t *testing.T) {
	s, k := newShelf(t), newKeeper(t, device.CPU())
	tape := newTape(t, ops.Options{SaveHook: s.hook()})
	tile := tape.Weight(k.weight("tile", device.Float32, noise(0, 2, 3)))
	backward(t, tape.Embedding(tensors{tile, tile, tile}, []int32{5}).Sum(), ops.BackwardOptions{Sinks: k.sinks})
	assert.Len(t, k.arrivals, 3)
	assert.Equal(t, 1, s.unpacks)
}
