package safetensors

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"math"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/format/jsonwalk"
)

func file(header, data string) string {
	return string(binary.LittleEndian.AppendUint64(nil, uint64(len(header)))) + header + data
}

func open(content string) (*Folder, error) {
	return NewFolder("file", strings.NewReader(content), int64(len(content)))
}

// counting is a tensor whose elements are their own offsets.
func counting(name string, rows, rowLen int) Tensor {
	return Tensor{Name: name, Shape: []int{rows, rowLen}, ReadRows: func(dst []float32, lo, _ int) error {
		for i := range dst {
			dst[i] = float32(lo*rowLen + i)
		}
		return nil
	}}
}

func TestWritesTheFormat(t *testing.T) {
	var buf bytes.Buffer
	require.NoError(t, Write(&buf, []Tensor{counting("w", 1, 2)}))
	const header = `{"__metadata__":{"format":"pt"},"w":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}} `
	assert.Equal(t, file(header, "\x00\x00\x00\x00\x00\x00\x80\x3f"), buf.String())
}

func TestStreamsLargeTensorsInPieces(t *testing.T) {
	const rows, rowLen = 5, pieceLen/2 - 1
	large := counting("large", rows, rowLen)
	fill, pieces := large.ReadRows, [][2]int{}
	large.ReadRows = func(dst []float32, lo, hi int) error {
		pieces = append(pieces, [2]int{lo, hi})
		return fill(dst, lo, hi)
	}
	var buf bytes.Buffer
	require.NoError(t, Write(&buf, []Tensor{counting("small", 3, 1), large}))
	assert.Equal(t, [][2]int{{0, 2}, {2, 4}, {4, 5}}, pieces)

	r, err := open(buf.String())
	require.NoError(t, err)
	assert.Equal(t, []string{"large", "small"}, r.Names())
	read, err := r.Floats("large", large.Shape)
	require.NoError(t, err)
	got := make([]float32, 2)
	require.NoError(t, read(got, 2*rowLen-1))
	assert.Equal(t, []float32{2*rowLen - 1, 2 * rowLen}, got)

	read, err = r.Floats("small", []int{3, 1})
	require.NoError(t, err)
	assert.Error(t, read(got, 2), "a read must not run into the next tensor")
}

func TestWriteFails(t *testing.T) {
	w := counting("w", 1, 1)
	require.ErrorContains(t, Write(io.Discard, []Tensor{w, w}), `"w" is taken`)
	w.ReadRows = func([]float32, int, int) error { return assert.AnError }
	assert.ErrorIs(t, Write(io.Discard, []Tensor{w}), assert.AnError)
}

var mixed = file(`{"b":{"dtype":"BF16","shape":[2],"data_offsets":[0,4]},"h":{"dtype":"F16","shape":[2],"data_offsets":[4,8]},`+
	`"empty":{"dtype":"F32","shape":[0],"data_offsets":[4,4]},"count":{"dtype":"I64","shape":[],"data_offsets":[8,16]}}`,
	"\x80\x3f\x20\xc0"+"\x00\x3c\x00\xc1"+"12345678")

func TestWidensHalves(t *testing.T) {
	r, err := open(mixed)
	require.NoError(t, err)
	for _, name := range []string{"b", "h"} {
		read, err := r.Floats(name, []int{2})
		require.NoError(t, err)
		got := make([]float32, 2)
		require.NoError(t, read(got, 0))
		assert.Equal(t, []float32{1, -2.5}, got)
	}
}

func TestRefusesAnUnexpectedTensor(t *testing.T) {
	r, err := open(mixed)
	require.NoError(t, err)
	for name, want := range map[string]string{"absent": `no tensor "absent"`, "b": "shape [2], not []", "count": "type I64"} {
		_, err := r.Floats(name, nil)
		assert.ErrorContains(t, err, want)
	}
}

func oneTensor(dtype, shape, offsets, data string) string {
	return file(`{"w\n":{"dtype":"`+dtype+`","shape":`+shape+`,"data_offsets":`+offsets+`}}`, data)
}

var badFiles = map[string]struct{ content, want string }{
	"empty":           {"", "no header"},
	"web page":        {"<!DOCTYPE html><title>404</title>", "not a safetensors file"},
	"half a header":   {mixed[:40], "cut short; download or copy it again"},
	"not JSON":        {file("{", ""), "not a JSON object"},
	"truncated":       {mixed[:len(mixed)-1], "claims 16 bytes of tensors and it holds 15: it is cut short"},
	"trailing data":   {mixed + "x", "claims 16 bytes of tensors and it holds 17"},
	"unknown type":    {oneTensor("F31", "[1]", "[0,4]", "1234"), `unknown type "F31"`},
	"negative shape":  {oneTensor("F32", "[-1,-1]", "[0,4]", "1234"), "impossible shape"},
	"overflow":        {oneTensor("F32", "[4611686018427387905]", "[0,4]", "1234"), "impossible shape"},
	"wrong size":      {oneTensor("F32", "[2]", "[0,4]", "1234"), "takes 8"},
	"negative offset": {oneTensor("F32", "[1]", "[-4,0]", ""), "lies at bytes -4 to 0"},
	"one offset":      {oneTensor("F32", "[1]", "[4]", "1234"), "lacks a valid"},
	"gap":             {oneTensor("F32", "[1]", "[4,8]", "12345678"), "starts at byte 4"},
	"LFS pointer":     {"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n", "git lfs pull"},
	"null":            {file("null", ""), "not a JSON object"},
	"two objects":     {file("{}{}", ""), "something follows"},
	"not UTF-8":       {file("{\"\xff\":{}}", ""), "not UTF-8"},
	"long name":       {file(`{"`+strings.Repeat("n", jsonwalk.MaxKeyBytes+1)+`":{}}`, ""), "at most 1024 bytes"},
	"repeated tensor": {file(`{"w":{"dtype":"U8","shape":[],"data_offsets":[0,1]},"\u0077":{}}`, "1"), `"w" appears twice`},
	"repeated field":  {oneTensor("F32", `[1],"dtype":"I32"`, "[0,4]", "1234"), `"dtype" appears twice`},
	"null dimension":  {oneTensor("F32", "[null]", "[0,0]", ""), "not a list"},
	"fraction":        {oneTensor("F32", "[1.0]", "[0,4]", "1234"), "not a list"},
	"nested shape":    {oneTensor("F32", "[[1]]", "[0,4]", "1234"), "not a list"},
	"many dimensions": {oneTensor("F32", "["+strings.Repeat("1,", maxDimensions)+"1]", "[0,4]", "1234"), "at most 64"},
	"huge offset":     {oneTensor("F32", "[1]", "[0,18446744073709551620]", "1234"), "not a list"},
	"overlap": {
		file(`{"a":{"dtype":"U8","shape":[2],"data_offsets":[0,2]},"b":{"dtype":"U8","shape":[2],"data_offsets":[1,3]}}`, "123"),
		`"b" starts at byte 1`,
	},
}

func TestRefusesBadFiles(t *testing.T) {
	for name, c := range badFiles {
		t.Run(name, func(t *testing.T) {
			_, err := open(c.content)
			assert.ErrorContains(t, err, c.want)
		})
	}
}

func TestLongLyingHeaderIsRefusedUnread(t *testing.T) {
	for _, start := range []string{"", `{"w":`, `{"w":{"shape":[`, `{"__metadata__":`} {
		for _, filler := range []string{"\x00\x00", "[[", "1,"} {
			content := file(start+strings.Repeat(filler, maxJSONBytes/2-20), "")
			allocated := allocatedBy(func() {
				_, err := open(content)
				assert.ErrorContains(t, err, "damaged")
			})
			assert.Less(t, allocated, 1<<20, start+filler)
		}
	}
	_, err := open(file("{}"+strings.Repeat(" ", maxJSONBytes), ""))
	assert.ErrorContains(t, err, "16777216 is the most")
}

func allocatedBy(f func()) int {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	f()
	runtime.ReadMemStats(&after)
	return int(after.TotalAlloc - before.TotalAlloc)
}

func TestLargeTensorsMakeLittleGarbage(t *testing.T) {
	const n = 4<<20 + 3
	tensors := []Tensor{counting("a", n, 1), counting("b", n, 1), counting("c", 4, pieceLen+1)}
	assert.Less(t, allocatedBy(func() { require.NoError(t, Write(io.Discard, tensors)) }), 2<<20)

	data, want, got := []byte{}, make([]float32, n), make([]float32, n)
	for i := range want {
		want[i] = float32(i % 251)
		data = binary.LittleEndian.AppendUint16(data, uint16(math.Float32bits(want[i])>>16))
	}
	r, err := open(oneTensor("BF16", fmt.Sprintf("[%d]", n), fmt.Sprintf("[0,%d]", 2*n), string(data)))
	require.NoError(t, err)
	read, err := r.Floats("w\n", []int{n})
	require.NoError(t, err)
	assert.Less(t, allocatedBy(func() { require.NoError(t, read(got[1:], 1)) }), 1<<20)
	assert.True(t, slices.Equal(want, got))
	assert.Error(t, read(got[:1], -1))
}

// Every tensor of an accepted file must be there to read.
func FuzzNewFolder(f *testing.F) {
	f.Add(mixed)
	for _, c := range badFiles {
		f.Add(c.content)
	}
	f.Fuzz(func(t *testing.T, content string) {
		r, err := open(content)
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		for name, e := range r.entries {
			var shape []int
			for _, n := range e.Shape {
				shape = append(shape, int(n))
			}
			if read, err := r.Floats(name, shape); err == nil {
				assert.NoError(t, read(make([]float32, (e.Offsets[1]-e.Offsets[0])/elementBytes[e.DType]), 0))
			}
		}
	})
}
