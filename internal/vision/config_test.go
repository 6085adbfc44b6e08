package vision

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/imageset"
)

const fashionConfig = `{"architecture": "small-cnn", "channels": 1, "height": 28, "width": 28, "classes": 10}`

var fashion = Config{SmallCNN, imageset.Shape{Channels: 1, Height: 28, Width: 28}, 10}

func TestSmallCNNHasPyTorchsStateDict(t *testing.T) {
	model, err := New(fashion, 0)
	require.NoError(t, err)
	shapes := map[string][]int{}
	for _, spec := range model.Specs {
		shapes[spec.Name] = spec.Shape
	}
	assert.Equal(t, map[string][]int{
		"conv1.weight": {16, 1, 4, 4}, "conv1.bias": {16}, "norm1.weight": {16}, "norm1.bias": {16},
		"conv2.weight": {32, 16, 4, 4}, "conv2.bias": {32}, "norm2.weight": {32}, "norm2.bias": {32},
		"fc1.weight": {100, 1568}, "fc1.bias": {100}, "fc2.weight": {10, 100}, "fc2.bias": {10},
	}, shapes)
}

func TestReadsConfigAsEditorsSaveIt(t *testing.T) {
	utf16 := "\xff\xfe" + strings.Join(strings.Split(fashionConfig, ""), "\x00") + "\x00"
	for _, text := range []string{fashionConfig, "\ufeff" + fashionConfig + "\r\n", utf16} {
		config, err := readConfig(strings.NewReader(text))
		require.NoError(t, err)
		assert.Equal(t, fashion, config)
	}
}

// Whatever is accepted must describe a model of bounded size.
func FuzzReadConfig(f *testing.F) {
	for _, seed := range []string{fashionConfig, strings.ReplaceAll(fashionConfig, "28", "256"), "", "null", `{"height": 1e99}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := readConfig(strings.NewReader(text))
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		for _, spec := range config.Layer().Specs(0) {
			for _, n := range spec.Shape {
				assert.True(t, n >= 1 && n <= 32*64*64, "%s has shape %v", spec.Name, spec.Shape)
			}
		}
	})
}
