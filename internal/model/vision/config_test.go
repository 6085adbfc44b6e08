package vision

import (
	"strings"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

const fashionConfig = `{"architecture": "small-cnn", "channels": 1, "height": 28, "width": 28, "classes": 10}`

var fashion = Config{Architecture: SmallCNN, Shape: imageset.Shape{Channels: 1, Height: 28, Width: 28}, Classes: 10}

// hubConfig is that of timm/resnet50.a1_in1k, less a few keys that are not read.
const hubConfig = `{"architecture": "resnet50", "num_classes": 1000, "num_features": 2048, "pretrained_cfg": {"tag": "a1_in1k",
	"input_size": [3, 224, 224], "test_input_size": [3, 288, 288], "interpolation": "bicubic", "crop_pct": 0.95, "test_crop_pct": 1.0,
	"crop_mode": "center", "mean": [0.485, 0.456, 0.406], "std": [0.229, 0.224, 0.225], "num_classes": 1000, "classifier": "fc"}}`

func hubConfigWith(keys string) string {
	return strings.Replace(hubConfig, `"num_features"`, keys+`, "num_features"`, 1)
}

func TestSmallCNNHasPyTorchsStateDict(t *testing.T) {
	shapes := map[string][]int{}
	for _, spec := range fashion.Layer(0).Specs(0) {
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

func TestReadsTimmsConfigs(t *testing.T) {
	hub := Config{
		Architecture: "resnet50", Shape: imageset.Shape{Channels: 3, Height: 224, Width: 224}, Classes: 1000,
		Mean: []float32{0.485, 0.456, 0.406}, Std: []float32{0.229, 0.224, 0.225}, CropPct: 0.95, Filter: "bicubic",
	}
	named, old := hub, hub
	named.Names = []string{"a", "b"}
	old.Classes, old.Height, old.CropPct, old.Std = 10, 64, 0.875, []float32{1, 1, 1}
	for text, want := range map[string]Config{
		hubConfig: hub,
		hubConfigWith(`"model_args": {"num_classes": 1000, "drop_rate": 0, "act_layer": null, "zero_init_last": false}`): hub,

		hubConfigWith(`"label_names": ["a", "b"]`):                     named,
		hubConfigWith(`"label_names": {"1": "b", "0": "a", "7": "c"}`): named,

		`{"architecture": "resnet50", "num_classes": 10, "input_size": [3, 64, 224], "std": [1, 1, 1]}`: old,
	} {
		config, err := readConfig(strings.NewReader(text))
		require.NoError(t, err, text)
		assert.Equal(t, want, config, text)
	}
}

func TestRefusesConfigsByName(t *testing.T) {
	changed := func(before, after string) string { return strings.Replace(hubConfig, before, after, 1) }
	for want, text := range map[string]string{
		`"resnet" model in the format of transformers`: `{"architectures": ["ResNetForImageClassification"], "model_type": "resnet"}`,
		`architecture is "resnet50d"`:                  changed("resnet50", "resnet50d"),
		`sets "in_chans" to 1`:                         hubConfigWith(`"model_args": {"in_chans": 1}`),
		`sets "layers" to [1,1]`:                       hubConfigWith(`"model_args": {"layers": [1, 1]}`),
		"does not describe a model":                    hubConfigWith(`"label_names": 3`),
		"input_size has 2 numbers":                     changed("[3, 224, 224]", "[224, 224]"),
		"images are 1x224x224":                         changed("[3, 224", "[1, 224"),
		"have 2 and 3 values":                          changed("0.485, ", ""),
		"std is [0 ":                                   changed("0.229", "0"),
		"crop_pct is 95":                               changed("0.95", "95"),
		`crop_mode is "squash"`:                        changed("center", "squash"),
		`interpolation is "lanczos"`:                   changed("bicubic", "lanczos"),
		"number of classes is 0":                       changed("1000", "0"),
	} {
		_, err := readConfig(strings.NewReader(text))
		assert.ErrorContains(t, err, want)
	}
}

// Whatever is accepted must describe a model of bounded size.
func FuzzReadConfig(f *testing.F) {
	for _, seed := range []string{fashionConfig, strings.ReplaceAll(fashionConfig, "28", "256"), hubConfigWith(`"label_names": {"0": "a"}, "model_args": {"in_chans": 3}`), "", "null", `{"height": 1e99}`} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		config, err := readConfig(strings.NewReader(text))
		if err != nil {
			assert.NotContains(t, err.Error(), "\n")
			return
		}
		for _, spec := range config.Layer(0).Specs(0) {
			for _, n := range spec.Shape {
				assert.True(t, n >= 1 && n <= max(32*64*64, maxClasses), "%s has shape %v", spec.Name, spec.Shape)
			}
		}
	})
}
