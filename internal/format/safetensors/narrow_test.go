package safetensors

import (
	"bytes"
	"encoding/binary"
	"io"
	"math"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
)

func listed(dtype device.DType, values ...float32) []Tensor {
	return []Tensor{{Name: "w", Shape: []int{1, len(values)}, DType: dtype, Flat: true, ReadRows: func(dst []float32, lo, hi int) error {
		copy(dst, values[lo:hi])
		return nil
	}}}
}

func TestRoundsTiesToEvenAndKeepsInfinities(t *testing.T) {
	inf := float32(math.Inf(1))
	for _, c := range []struct {
		dtype  device.DType
		values []float32
		want   []uint16
	}{
		{device.BFloat16, []float32{1 + 0x1p-8, 1 + 0x3p-8, 65520, -inf}, []uint16{0x3f80, 0x3f82, 0x4780, 0xff80}},
		{device.Float16, []float32{1 + 0x1p-11, 1 + 0x3p-11, 65519.996, 0x1p-25, 0x3p-25, inf}, []uint16{0x3c00, 0x3c02, 0x7bff, 0, 2, 0x7c00}},
	} {
		var buf bytes.Buffer
		require.NoError(t, Write(&buf, listed(c.dtype, c.values...)))
		r, err := open(buf.String())
		require.NoError(t, err)
		assert.Equal(t, typeNames[c.dtype], r.entries["w"].DType)
		got := make([]uint16, len(c.want))
		require.NoError(t, binary.Read(r.entries["w"].data, binary.LittleEndian, got))
		assert.Equal(t, c.want, got, c.dtype)
	}
}

func TestRefusesToOverflow(t *testing.T) {
	require.EqualError(t, Write(io.Discard, listed(device.Float16, 1, -65520)), `tensor "w" holds -65520, which is too large for float16`)
	require.ErrorContains(t, Write(io.Discard, listed(device.BFloat16, math.MaxFloat32)), "too large for bfloat16")
}

func TestWritesScalarsAndEmptyTensors(t *testing.T) {
	scalar := listed(device.Float32, 7)[0]
	scalar.Shape, scalar.Flat = nil, false
	var buf bytes.Buffer
	require.NoError(t, Write(&buf, []Tensor{{Name: "no rows", Shape: []int{0, 3}}, scalar, {Name: "no columns", Shape: []int{3, 0}}}))
	r, err := open(buf.String())
	require.NoError(t, err)
	assert.Equal(t, []int64{3, 0}, r.entries["no columns"].Shape)
	read, err := r.Floats("w", nil)
	require.NoError(t, err)
	got := make([]float32, 1)
	require.NoError(t, read(got, 0))
	assert.Equal(t, []float32{7}, got)
}
