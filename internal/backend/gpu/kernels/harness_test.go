package kernels_test

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/driver"
	"github.com/zeroshard/zeroshard/internal/testkit/gputest"
)

var floatTypes = []device.DType{device.Float32, device.BFloat16, device.Float16}

// A rig hands out the same operands on any device, between guard values.
type rig struct {
	t      *testing.T
	on     device.Device
	random *rand.Rand
	blocks []device.Buffer
	// skew is how many elements past an aligned address each operand starts.
	skew int
}

func newRig(t *testing.T, on device.Device) *rig {
	return &rig{t: t, on: on, random: rand.New(rand.NewPCG(1, 2))}
}

const guards, guard = 128, -12345

func (r *rig) place(t device.DType, n int) (block device.Buffer, lo int) {
	block, err := r.on.Alloc(t, r.skew+n+2*guards)
	require.NoError(r.t, err)
	r.blocks = append(r.blocks, block)
	return block, guards + r.skew
}

// values returns an operand that holds those given.
func (r *rig) values(t device.DType, values ...float32) device.Buffer {
	block, lo := r.place(t, len(values))
	all := slices.Repeat([]float32{guard}, block.Len())
	copy(all[lo:], values)
	require.NoError(r.t, block.WriteFloats(all))
	return block.Slice(lo, lo+len(values))
}

func (r *rig) ints(values ...int32) device.Buffer {
	block, lo := r.place(device.Int32, len(values))
	all := slices.Repeat([]int32{guard}, block.Len())
	copy(all[lo:], values)
	require.NoError(r.t, device.Copy(block, device.Ints(all)))
	return block.Slice(lo, lo+len(values))
}

func (r *rig) drawn(t device.DType, n int, draw func() float32) device.Buffer {
	values := make([]float32, n)
	for i := range values {
		values[i] = draw()
	}
	return r.values(t, values...)
}

func (r *rig) normal(t device.DType, n int) device.Buffer {
	return r.drawn(t, n, func() float32 { return float32(r.random.NormFloat64()) })
}

// awkward is normal, with NaN, infinities, zeros and subnormal numbers among them.
func (r *rig) awkward(t device.DType, n int) device.Buffer {
	specials := []float64{math.NaN(), math.Inf(1), math.Inf(-1), 0, math.Copysign(0, -1), 1e-40, -1e-6, 65520, math.MaxFloat32}
	return r.drawn(t, n, func() float32 {
		if r.random.IntN(6) == 0 {
			return float32(specials[r.random.IntN(len(specials))])
		}
		return float32(r.random.NormFloat64())
	})
}

// blank returns a result that has yet to be written.
func (r *rig) blank(t device.DType, n int) device.Buffer {
	return r.values(t, slices.Repeat([]float32{guard}, n)...)
}

func (r *rig) launch(k driver.Kernel) { compute.Launch(r.on, k) }

// read frees the operands, and returns what they held.
func (r *rig) read() (contents [][]float32) {
	require.NoError(r.t, r.on.Wait())
	for _, block := range r.blocks {
		values, ints := make([]float32, block.Len()), make([]int32, block.Len())
		if block.DType() == device.Int32 {
			require.NoError(r.t, device.Copy(device.Ints(ints), block))
			for i, v := range ints {
				values[i] = float32(v)
			}
		} else {
			require.NoError(r.t, block.ReadFloats(values))
		}
		contents = append(contents, values)
		r.on.Free(block)
	}
	return contents
}

// exactly is the tolerance that allows no other bits, but for another NaN.
const exactly = 0

// compare runs a script on the CPU and on a GPU, and compares all of its operands and their guards. A value may be off by
// the tolerance times 1 + its size, and in 16 bits by one rounding besides. An integer must be the same.
func compare(t *testing.T, tolerance float64, script func(r *rig)) {
	t.Helper()
	run := func(on device.Device) (*rig, [][]float32) {
		r := newRig(t, on)
		script(r)
		return r, r.read()
	}
	_, got := run(gputest.Device(t, 0))
	r, want := run(device.CPU())
	for b, block := range r.blocks {
		rounding := map[device.DType]float64{device.BFloat16: 0x1p-7, device.Float16: 0x1p-10}[block.DType()]
		for i, w := range want[b] {
			g, size := got[b][i], math.Abs(float64(w))
			same := math.Float32bits(g) == math.Float32bits(w) || g != g && w != w
			near := math.Abs(float64(g)-float64(w)) <= tolerance*(1+size)+rounding*size && size <= math.MaxFloat32
			if !same && (!near || tolerance == exactly || !block.DType().IsFloat() || w == guard) {
				require.Failf(t, "the GPU differs", "operand %d (%v), at %d: %v, and on the CPU %v", b, block.DType(), i-guards-r.skew, g, w)
			}
		}
	}
}
