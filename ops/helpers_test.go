package ops_test

import (
	"context"
	"errors"
	"math"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/random"
	"github.com/zeroshard/zeroshard/ops"
)

var (
	floatTypes = []device.DType{device.Float32, device.BFloat16, device.Float16}
	nan, inf   = float32(math.NaN()), float32(math.Inf(1))
)

// An array is a tensor's shape and values on the host.
type array struct {
	Shape  []int
	Values []float32
}

func vector(values ...float32) array { return array{[]int{len(values)}, values} }

// noise returns values between -1 and 1 that depend on the seed alone.
func noise(seed int, shape ...int) array {
	n := 1
	for _, size := range shape {
		n *= size
	}
	values := make([]float32, n)
	random.New(uint64(seed), "test").Uniform(values, 0, -1, 1)
	return array{shape, values}
}

func (a array) on(tape *ops.Tape) *ops.Tensor {
	return tape.Tensor(device.Floats(a.Values), a.Shape...)
}

func newTape(t *testing.T, options ops.Options) *ops.Tape {
	t.Helper()
	tape := ops.NewTape(t.Context(), options)
	t.Cleanup(tape.Close)
	return tape
}

func floats(t *testing.T, x *ops.Tensor) []float32 {
	t.Helper()
	values, err := x.Floats()
	require.NoError(t, err)
	return values
}

func backward(t *testing.T, y *ops.Tensor, options ops.BackwardOptions) []*ops.Tensor {
	t.Helper()
	grads, err := y.Backward(options)
	require.NoError(t, err)
	return grads
}

func inputs(xs ...*ops.Tensor) ops.BackwardOptions { return ops.BackwardOptions{Inputs: xs} }

// A meter is an allocator that watches what a tape takes.
type meter struct {
	on         device.Device
	lens       []int // of every allocation so far
	live, peak int   // in bytes
}

func (m *meter) options() ops.Options {
	return ops.Options{Device: m.on, Allocator: ops.Allocator{
		Alloc: func(t device.DType, n int) (device.Buffer, error) {
			m.lens = append(m.lens, n)
			m.live += n * t.Size()
			m.peak = max(m.peak, m.live)
			return m.on.Alloc(t, n)
		},
		Free: func(b device.Buffer) {
			m.live -= b.Size()
			m.on.Free(b)
		},
	}}
}

// A keeper stands in for an optimizer. Each lease is a copy that lasts until its release, so a kernel that is
// launched later than that reads freed memory.
type keeper struct {
	t        *testing.T
	on       device.Device
	leases   []string // every lease so far
	held     int
	mostHeld int
	arrivals []string // every gradient so far
	grads    map[string][]float32
	refuse   func() error // may fail a lease or a gradient
}

func newKeeper(t *testing.T, on device.Device) *keeper {
	t.Helper()
	k := &keeper{t: t, on: on, grads: map[string][]float32{}, refuse: func() error { return nil }}
	t.Cleanup(func() { require.Zero(t, k.held, "leases still held") })
	return k
}

func (k *keeper) weight(name string, dtype device.DType, a array) ops.Weight {
	return ops.Weight{Name: name, Shape: a.Shape, DType: dtype, Lease: func(context.Context) (device.Buffer, func(), error) {
		if err := k.refuse(); err != nil {
			return device.Buffer{}, nil, err
		}
		values, err := k.on.Alloc(dtype, len(a.Values))
		require.NoError(k.t, err)
		require.NoError(k.t, values.WriteFloats(a.Values))
		k.leases = append(k.leases, name)
		k.held++
		k.mostHeld = max(k.mostHeld, k.held)
		return values, func() { k.held--; k.on.Free(values) }, nil
	}}
}

func (k *keeper) sinks(w ops.Weight) ops.Sink {
	return func(grad device.Buffer) error {
		require.Equal(k.t, device.Float32, grad.DType())
		require.Zero(k.t, k.held, "a lease is held while a gradient is handed over")
		k.arrivals = append(k.arrivals, w.Name)
		sum := make([]float32, grad.Len())
		err := grad.ReadFloats(sum)
		for i, v := range k.grads[w.Name] {
			sum[i] += v
		}
		k.grads[w.Name] = sum
		return errors.Join(err, k.refuse())
	}
}
