package inspect

import (
	"io"
	"runtime"
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/engine/checkpoint"
)

var mixed = []checkpoint.Param{
	{Name: "w", Shape: []int{1, 3}, Kind: "dense", DType: device.Float32, Updates: 2, State: []string{"exp_avg", "exp_avg_sq"}},
	{Name: "mean", Shape: []int{2}, Kind: "buffer", Frozen: true, DType: device.Float32},
	{Name: "base", Shape: []int{2}, Kind: "dense", Frozen: true, DType: device.BFloat16},
	{Name: "none", Shape: []int{0, 4}, Kind: "sparse", DType: device.Float32},
	{Name: "n", Kind: "buffer", Frozen: true, DType: device.Float32},
	{Name: "scale", Kind: "dense", DType: device.Float32, Updates: 1, State: []string{"exp_avg"}},
}

func ascending(param, i int) float32 { return float32(param + i) }

func TestParametersAreCountedByClass(t *testing.T) {
	c := save(t, "", ascending, mixed...)
	assert.Equal(t, []Class{
		{"dense", device.Float32, Count{2, 4}}, {"buffer", device.Float32, Count{2, 3}},
		{"frozen dense", device.BFloat16, Count{1, 2}}, {"sparse", device.Float32, Count{1, 0}},
	}, c.Classes())
	assert.Equal(t, []State{{"exp_avg", Count{2, 4}}, {"exp_avg_sq", Count{1, 3}}}, c.States())
}

func TestAProgramsWeightsKeepTheirNamesAndAreAligned(t *testing.T) {
	for _, shared := range []string{"", "\x00\xff", `{"weights": "ema"}`, `{"trainer": "mine", "step": 3}`} {
		header, data := parsed(t, exportOf(t, save(t, shared, ascending, mixed...), device.Float16))
		assert.Equal(t, map[string]entry{
			"mean": {"F32", []int{2}, [2]int{0, 8}}, "n": {"F32", []int{}, [2]int{8, 12}},
			"w": {"F16", []int{1, 3}, [2]int{12, 18}}, "base": {"F16", []int{2}, [2]int{18, 22}},
			"none": {"F16", []int{0, 4}, [2]int{22, 22}}, "scale": {"F16", []int{}, [2]int{22, 24}},
		}, header)
		assert.Equal(t, "\x00\x00\x80\x3f\x00\x00\x00\x40"+"\x00\x00\x80\x40"+"\x00\x00\x00\x3c\x00\x40"+"\x00\x40\x00\x42"+"\x00\x45", string(data))
	}
}

func TestATrainersLayoutIsFollowed(t *testing.T) {
	const tensors = `{"name": "x.base", "param": "base", "later": 1}, {"name": "x.n", "param": "n", "counter": true}`
	e := exportOf(t, save(t, byTrainer("adapter_model.safetensors", tensors), ascending, mixed...), device.Float32)
	header, data := parsed(t, e)
	assert.Equal(t, map[string]entry{"x.n": {"I64", []int{}, [2]int{0, 8}}, "x.base": {"F32", []int{2}, [2]int{8, 16}}}, header)
	assert.Equal(t, "\x04\x00\x00\x00\x00\x00\x00\x00"+"\x00\x00\x00\x40\x00\x00\x40\x40", string(data))
	assert.Equal(t, "adapter_model.safetensors", e.Name)
	assert.Equal(t, "model.safetensors", exportOf(t, save(t, byTrainer("../x", tensors), ascending, mixed...), device.Float32).Name)
}

func TestALayoutThatDoesNotFitIsRefused(t *testing.T) {
	for want, tensors := range map[string]string{
		`no parameter "\x1b"`:   `{"name": "a", "param": "\u001b"}`,
		`no sound record`:       `7`,
		`"w" is listed twice`:   `{"name": "a", "param": "w"}, {"name": "b", "param": "w"}`,
		`"w" is not one number`: `{"name": "a", "param": "w", "counter": true}`,
	} {
		_, err := save(t, byTrainer("model.safetensors", tensors), ascending, mixed...).Export(device.Float32)
		assert.ErrorContains(t, err, want)
	}
}

func TestANewerRecordOfTheRunIsRefused(t *testing.T) {
	shared := strings.Replace(byTrainer("model.safetensors", `{"name": "a", "param": "w"}`), "{", `{"version": 2, `, 1)
	_, err := save(t, shared, ascending, mixed...).Export(device.Float32)
	assert.ErrorContains(t, err, "takes a newer zeroshard")
}

// The checkpoint's Stream has a fixed memory of its own, outside the Go heap.
func TestMemoryDoesNotGrowWhenTheModelDoubles(t *testing.T) {
	allocated := func(n int) float64 {
		c := save(t, "", counting, dense("tall", n, 1), dense("wide", 1, n))
		var before, after runtime.MemStats
		runtime.ReadMemStats(&before)
		require.NoError(t, exportOf(t, c, device.BFloat16).Write(t.Context(), io.Discard))
		runtime.ReadMemStats(&after)
		return float64(after.TotalAlloc - before.TotalAlloc)
	}
	small, large := allocated(1<<20), allocated(2<<20)
	assert.Less(t, small, 4.0*(1<<20), "not even one tensor is held whole")
	assert.InDelta(t, small, large, 32<<10, "8 MiB more take only their entries in the index")
}
