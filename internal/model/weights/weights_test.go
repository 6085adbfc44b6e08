package weights

import (
	"encoding/json"
	"math"
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

// save writes the first n parameters of an engine, and opens them.
func save(t *testing.T, specs []zero.Spec, n int, naming Naming) *safetensors.Folder {
	t.Helper()
	engine, err := zero.New(t.Context(), comm.Single(), specs, zero.Config{Rule: optim.NewSGD(1), Precision: device.BFloat16})
	require.NoError(t, err)
	defer engine.Abort()
	dir := t.TempDir()
	file, err := os.Create(filepath.Join(dir, "model.safetensors"))
	require.NoError(t, err)
	var params []string
	for _, spec := range specs[:n] {
		params = append(params, spec.Name)
	}
	require.NoError(t, naming.Layout("model.safetensors", params).WriteMasters(t.Context(), file, engine))
	require.NoError(t, file.Close())
	folder, err := safetensors.OpenFolder(dir, "model")
	require.NoError(t, err)
	t.Cleanup(func() { assert.NoError(t, folder.Close()) })
	return folder
}

var saved = []zero.Spec{nn.Uniform("weight", 1, 1, 3, 5), nn.Uniform("bias", 1, 1, 3), nn.Uniform("other", 1, 1, 2)}

func TestMastersComeBackUnrounded(t *testing.T) {
	folder := save(t, saved, 2, Naming{})
	loaded := []zero.Spec{{Name: "bias", Shape: []int{3}}, {Name: "weight", Shape: []int{3, 5}}}
	require.NoError(t, InitFrom(folder, loaded, Naming{}))
	want, got := make([]float32, 8), make([]float32, 8)
	require.NoError(t, saved[0].Init(want, 7))
	require.NoError(t, loaded[1].Init(got, 7))
	assert.Equal(t, want, got)
}

func TestRenamesAndIgnores(t *testing.T) {
	naming := Naming{Stored: func(param string) string { return "base." + param }}
	folder := save(t, saved, 2, naming)
	assert.Equal(t, []string{"base.bias", "base.weight"}, folder.Names())

	loaded := []zero.Spec{{Name: "bias", Shape: []int{3}}}
	require.ErrorContains(t, InitFrom(folder, loaded, Naming{}), `model.safetensors: it has no tensor "bias"`)
	require.ErrorContains(t, InitFrom(folder, loaded, naming), `model.safetensors: it has a tensor "base.weight" that the model lacks`)
	naming.Ignored = func(stored string) bool { return stored == "base.weight" }
	require.NoError(t, InitFrom(folder, loaded, naming))
}

func TestCountersAreIntegersAndMayBeAbsent(t *testing.T) {
	naming := Naming{Counter: func(param string) bool { return param == "steps" || param == "absent" }}
	folder := save(t, []zero.Spec{nn.Constant("steps", 374981)}, 1, naming)
	loaded := []zero.Spec{{Name: "steps"}, nn.Constant("absent", 7)}
	require.ErrorContains(t, InitFrom(folder, loaded, Naming{}), "has type I64")
	require.NoError(t, InitFrom(folder, loaded, naming))
	got := make([]float32, 2)
	require.NoError(t, loaded[0].Init(got[:1], 0))
	require.NoError(t, loaded[1].Init(got[1:], 0))
	assert.Equal(t, []float32{374981, 7}, got)
}

func TestFinite(t *testing.T) {
	assert.True(t, Finite([]float32{0, -math.MaxFloat32, math.SmallestNonzeroFloat32}))
	for _, v := range []float64{math.NaN(), math.Inf(1), math.Inf(-1)} {
		assert.False(t, Finite([]float32{1, float32(v)}))
	}
}

// Checkpoints hold this text.
func TestALayoutKeepsItsJSON(t *testing.T) {
	naming := Naming{Stored: func(param string) string { return "base." + param }, Counter: func(param string) bool { return param == "n" }}
	text, err := json.Marshal(naming.Layout("model.safetensors", []string{"w", "n"}))
	require.NoError(t, err)
	assert.JSONEq(t, `{"file": "model.safetensors", "tensors": [{"name": "base.w", "param": "w"}, {"name": "base.n", "param": "n", "counter": true}]}`, string(text))
}

func TestParametersThatAreNotHeldAreNeitherSavedNorLoaded(t *testing.T) {
	naming := Naming{Holds: func(param string) bool { return param == "bias" }}
	folder := save(t, saved, 3, naming)
	assert.Equal(t, []string{"bias"}, folder.Names())

	loaded := []zero.Spec{{Name: "weight", Shape: []int{3, 5}}, {Name: "bias", Shape: []int{3}}}
	require.NoError(t, InitFrom(folder, loaded, naming))
	assert.Nil(t, loaded[0].Init)
	assert.NotNil(t, loaded[1].Init)
}
