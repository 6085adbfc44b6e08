package gguf

import (
	"bytes"
	"io"
	"math"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"
)

func tensor(name string, t Type, values []float32, shape ...int) Tensor {
	return Tensor{name, shape, t, func(put func([]float32) error) error { return put(values) }}
}

func TestTheLayoutIsTheSpecifications(t *testing.T) {
	file := File{
		Metadata: map[string]any{"b": []string{"x"}, "a": true},
		Tensors:  []Tensor{tensor("m", Float16, []float32{1, -2}, 1, 2), tensor("v", Float32, []float32{1}, 1)},
	}
	u32 := func(n byte) string { return string([]byte{n, 0, 0, 0}) }
	u64 := func(n byte) string { return u32(n) + u32(0) }
	padded := func(text string) string { return text + strings.Repeat("\x00", (32-len(text)%32)%32) }
	want := padded("GGUF"+u32(3)+u64(2)+u64(2)+
		u64(1)+"a"+u32(7)+"\x01"+
		u64(1)+"b"+u32(9)+u32(8)+u64(1)+u64(1)+"x"+
		u64(1)+"m"+u32(2)+u64(2)+u64(1)+u32(1)+u64(0)+
		u64(1)+"v"+u32(1)+u64(1)+u32(0)+u64(32)) +
		padded("\x00\x3c\x00\xc0") + padded("\x00\x00\x80\x3f")
	var got bytes.Buffer
	require.NoError(t, file.Write(&got))
	assert.Equal(t, want, got.String())
	assert.EqualValues(t, len(want), file.Size())
}

func TestQ8RoundsHalvesAwayFromZero(t *testing.T) {
	values := make([]float32, 96)
	copy(values, []float32{-254, 1, -1, 5, 0.9, 254})
	values[32] = math.SmallestNonzeroFloat32 * 1000 // whose scale has no finite inverse
	want := make([]byte, 3*34)
	copy(want, []byte{0x00, 0x40, 0x81, 1, 0xff, 3, 0, 0x7f})
	got, err := new(encoder).encode(Q8, values)
	require.NoError(t, err)
	assert.Equal(t, want, got)
}

func TestAValueBeyondItsTypeIsRefused(t *testing.T) {
	values := make([]float32, 32)
	values[5] = 1e7
	for _, name := range []string{"float16", "q8_0"} {
		file := File{Tensors: []Tensor{tensor("w", Types[name], values, 1, 32)}}
		assert.EqualError(t, file.Write(io.Discard), `tensor "w" holds 1e+07, which is too large for `+name)
	}
}
