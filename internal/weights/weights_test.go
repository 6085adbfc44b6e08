package weights

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/comm"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/optim"
	"github.com/zeroshard/zeroshard/zero"
)

func TestMastersComeBackUnrounded(t *testing.T) {
	saved := []zero.Spec{nn.Uniform("weight", 1, 1, 3, 5), nn.Uniform("bias", 1, 1, 3)}
	engine, err := zero.New(t.Context(), comm.Single(), saved, zero.Config{Rule: optim.NewSGD(1), Precision: device.BFloat16})
	require.NoError(t, err)
	defer engine.Abort()
	file, err := os.Create(filepath.Join(t.TempDir(), "model.safetensors"))
	require.NoError(t, err)
	defer file.Close()
	require.NoError(t, Write(t.Context(), file, engine))

	loaded := []zero.Spec{{Name: "bias", Shape: []int{3}}, {Name: "weight", Shape: []int{3, 5}}}
	require.NoError(t, InitFrom(file, loaded))
	want, got := make([]float32, 8), make([]float32, 8)
	require.NoError(t, saved[0].Init(want, 7))
	require.NoError(t, loaded[1].Init(got, 7))
	assert.Equal(t, want, got)

	assert.ErrorContains(t, InitFrom(file, loaded[:1]), `tensor "weight" that the model lacks`)
}
