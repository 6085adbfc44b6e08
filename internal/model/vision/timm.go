package vision

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"slices"

	"github.com/zeroshard/zeroshard/internal/data/imageset"
)

// A timmDocument is timm's config.json.
type timmDocument struct {
	Architecture string         `json:"architecture"`
	Classes      *int           `json:"num_classes"`
	Features     int            `json:"num_features"`
	Names        labelNames     `json:"label_names,omitempty"`
	Arguments    map[string]any `json:"model_args,omitempty"`
	Pretrained   *pretrainedCfg `json:"pretrained_cfg"`
}

type pretrainedCfg struct {
	InputSize  []int     `json:"input_size"`
	Filter     string    `json:"interpolation"`
	CropPct    float64   `json:"crop_pct"`
	CropMode   string    `json:"crop_mode"`
	Mean       []float32 `json:"mean"`
	Std        []float32 `json:"std"`
	Classes    int       `json:"num_classes"`
	FirstConv  string    `json:"first_conv"` // timm needs both names to adapt the weights to other channels or classes
	Classifier string    `json:"classifier"`
}

func (r resnet) document(c Config) any {
	return timmDocument{
		Architecture: c.Architecture, Classes: &c.Classes, Features: r.features(), Names: c.Names,
		Pretrained: &pretrainedCfg{
			InputSize: []int{c.Channels, c.Height, c.Width}, Filter: c.Filter, CropPct: c.CropPct, CropMode: "center",
			Mean: c.Mean, Std: c.Std, Classes: c.Classes, FirstConv: "conv1", Classifier: r.head(),
		},
	}
}

func (r resnet) parse(text []byte) (Config, error) {
	// What a file leaves out has timm's default. Old files have no pretrained_cfg, but its keys at the top.
	defaults := r.plain(imageset.Shape{})
	defaults.Filter = "bicubic"
	p := r.document(defaults).(timmDocument).Pretrained
	d := timmDocument{Pretrained: p}
	if err := cmp.Or(unmarshal(text, p), unmarshal(text, &d)); err != nil {
		return Config{}, err
	}
	c := Config{Classes: *cmp.Or(d.Classes, &p.Classes), Names: d.Names, Mean: p.Mean, Std: p.Std, CropPct: p.CropPct, Filter: p.Filter}
	switch {
	case len(p.InputSize) != 3:
		return c, fmt.Errorf("input_size has %d numbers, and not channels, height and width", len(p.InputSize))
	case p.CropMode != "center":
		return c, fmt.Errorf("crop_mode is %.40q, and only center is supported", p.CropMode)
	}
	c.Shape = imageset.Shape{Channels: p.InputSize[0], Height: p.InputSize[1], Width: p.InputSize[2]}
	return c, checkArguments(d.Arguments, c)
}

// checkArguments accepts only model_args that leave the network as it is without them.
func checkArguments(arguments map[string]any, c Config) error {
	usual := map[string]any{
		"num_classes": float64(c.Classes), "in_chans": 3.0, "output_stride": 32.0, "global_pool": "avg",
		"drop_rate": 0.0, "drop_path_rate": 0.0, "drop_block_rate": 0.0,
	}
	for _, name := range slices.Sorted(maps.Keys(arguments)) {
		if value := arguments[name]; value != usual[name] && name != "zero_init_last" {
			text, _ := json.Marshal(value) // It came from JSON.
			return fmt.Errorf("model_args sets %.40q to %.40s, and only timm's plain ResNets are supported", name, text)
		}
	}
	return nil
}

// labelNames are a list, or an object by number. The names after a gap in the numbers are dropped.
type labelNames []string

func (l *labelNames) UnmarshalJSON(text []byte) error {
	var numbered map[int]string
	if json.Unmarshal(text, &numbered) != nil {
		return json.Unmarshal(text, (*[]string)(l))
	}
	for *l = nil; numbered[len(*l)] != ""; {
		*l = append(*l, numbered[len(*l)])
	}
	return nil
}
