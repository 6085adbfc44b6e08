package gguf

import (
	"math"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/narrow"
)

// A Type says how a tensor's values are stored.
type Type uint32

// The types, by ggml's numbers.
const (
	Float32  Type = 0
	Float16  Type = 1
	Q8       Type = 8 // q8_0: blocks of 32 signed bytes, each block after its float16 scale
	BFloat16 Type = 30
)

const q8Len, q8Bytes = 32, 2 + 32

// Types maps the names that [Type.String] gives to their types.
var Types = map[string]Type{"float32": Float32, "float16": Float16, "bfloat16": BFloat16, "q8_0": Q8}

var plain = map[Type]device.DType{Float32: device.Float32, Float16: device.Float16, BFloat16: device.BFloat16}

func (t Type) String() string {
	if t == Q8 {
		return "q8_0"
	}
	return plain[t].String()
}

// Holds reports whether the type can store rows of a length. A block never spans two rows.
func (t Type) Holds(rowLen int) bool { return t != Q8 || rowLen%q8Len == 0 }

func (t Type) bytes(elements int64) int64 {
	if t == Q8 {
		return elements / q8Len * q8Bytes
	}
	return elements * int64(plain[t].Size())
}

// An encoder turns finite values into bytes, which last until its next call.
type encoder struct {
	rounder narrow.Rounder
	blocks  []byte
}

func (e *encoder) encode(t Type, values []float32) ([]byte, error) {
	if t != Q8 {
		return e.rounder.Bytes(plain[t], values)
	}
	e.blocks = e.blocks[:0]
	for block := range slices.Chunk(values, q8Len) {
		if err := e.quantise(block); err != nil {
			return nil, err
		}
	}
	return e.blocks, nil
}

// quantise gives llama.cpp's bytes. It multiplies by the inverse of the scale as that was before its rounding to float16,
// and rounds halves away from zero.
func (e *encoder) quantise(block []float32) error {
	var largest float32
	for _, v := range block {
		largest = max(largest, v, -v)
	}
	scale := largest / math.MaxInt8
	stored, err := e.rounder.Bytes(device.Float16, []float32{scale})
	if err != nil {
		return &narrow.OverflowError{Value: largest, Type: Q8}
	}
	inverse := 1 / scale
	if inverse > math.MaxFloat32 {
		inverse = 0
	}
	e.blocks = append(e.blocks, stored...)
	for _, v := range block {
		e.blocks = append(e.blocks, byte(int8(math.Round(float64(v*inverse)))))
	}
	return nil
}
