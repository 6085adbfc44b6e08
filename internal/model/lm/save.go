package lm

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// Files returns the names that transformers, or peft for a net with LoRA, expects for what [Net.WriteWeights] and
// [Net.WriteConfig] write.
func (n *Net) Files() (weights, config string) {
	if n.lora != nil {
		return "adapter_model.safetensors", "adapter_config.json"
	}
	return "model.safetensors", "config.json"
}

// Layout describes the file of weights: the adapters of a net with LoRA, and otherwise the whole model.
func (n *Net) Layout() weights.Layout {
	var naming weights.Naming
	if n.lora != nil {
		naming = adapterNaming
	}
	var params []string
	for _, p := range n.params {
		if p.adapter || n.lora == nil {
			params = append(params, p.name)
		}
	}
	file, _ := n.Files()
	return naming.Layout(file, params)
}

// WriteWeights is [weights.Layout.WriteMasters] of the net's layout.
func (n *Net) WriteWeights(ctx context.Context, w io.Writer, engine *zero.Engine) error {
	return n.Layout().WriteMasters(ctx, w, engine)
}

// WriteConfig writes the config that goes with [Net.WriteWeights]. That of an adapter holds base, the name or the
// path of the model that it adapts, and that model's revision on the hub unless it is empty.
func (n *Net) WriteConfig(w io.Writer, base, revision string) error {
	config := n.config.saved()
	if n.lora != nil {
		config = n.adapterConfig(base, revision)
	}
	// Each key gets one line. To indent all of a deeply nested value would square its length.
	var lines []string
	for _, key := range slices.Sorted(maps.Keys(config)) {
		entry, err := json.Marshal(map[string]any{key: config[key]})
		if err != nil {
			return err
		}
		lines = append(lines, string(entry[1:len(entry)-1]))
	}
	_, err := fmt.Fprintf(w, "{\n  %s\n}\n", strings.Join(lines, ",\n  "))
	return err
}

// saved returns the original's keys, with those that describe the weights' file brought up to date.
func (c *Config) saved() map[string]any {
	config := map[string]any{}
	for key, value := range c.original {
		config[key] = value
	}
	delete(config, "transformers_weights") // the name of a file other than model.safetensors
	config["architectures"] = []string{architectures[c.ModelType].class}
	config["dtype"] = "float32"
	if c.original["torch_dtype"] != nil { // its name in transformers 4
		config["torch_dtype"] = "float32"
	}
	return config
}
