package lm

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/internal/model/weights"
	"github.com/zeroshard/zeroshard/zero"
)

// buffers matches what older files hold that follows from the config: causal masks and rotary frequencies.
var buffers = regexp.MustCompile(`(^|\.)(attn\.bias|attn\.masked_bias|rotary_emb\.inv_freq)$`)

// InitFrom makes the model's own parameters, among the specs that [Net.Specs] gave, stream from a folder, which must
// stay open for as long as the engine.
func (n *Net) InitFrom(specs []zero.Spec, folder *safetensors.Folder) error {
	names := folder.Names()
	has := func(name string) bool { return slices.Contains(names, name) }
	rooted := slices.ContainsFunc(names, func(name string) bool { return strings.HasPrefix(name, n.config.root) })
	inFile := func(param string) string {
		if rooted {
			return param
		}
		return strings.TrimPrefix(param, n.config.root) // it was saved without the class that has the head
	}
	// A file may hold a tied weight under either of its names, or both.
	embedding, twice := inFile(n.table()), false
	if n.config.tied && has(untiedHead) {
		if twice = has(embedding); !twice {
			embedding = untiedHead
		}
	}
	quantised := map[string]bool{}
	for _, spec := range n.params {
		quantised[spec.Name] = spec.Encoding == device.NF4
	}
	err := weights.InitFrom(folder, specs, weights.Naming{
		Holds: func(param string) bool { return !isAdapter(param) },
		Stored: func(param string) string {
			if param == n.table() {
				return embedding
			}
			return inFile(param)
		},
		Transposed: func(param string) bool { return n.config.transposed && quantised[param] },
		InPlace:    true,
		Ignored:    func(stored string) bool { return buffers.MatchString(stored) || twice && stored == untiedHead },
	})
	if err == nil && twice {
		err = n.checkTie(folder, embedding)
	}
	return err
}

// checkTie refuses two copies of a tied weight that differ, since either the config or one of them is wrong.
func (n *Net) checkTie(folder *safetensors.Folder, embedding string) error {
	dims := []int{n.config.Vocab, n.config.width}
	readEmbedding, embeddingErr := folder.Floats(embedding, dims)
	readHead, headErr := folder.Floats(untiedHead, dims)
	if err := cmp.Or(embeddingErr, headErr); err != nil {
		return err
	}
	const piece = 64 << 10
	a, b := make([]float32, piece), make([]float32, piece)
	for offset, total := 0, safetensors.Elements(dims); offset < total; offset += piece {
		size := min(piece, total-offset)
		if err := cmp.Or(readEmbedding(a[:size], offset), readHead(b[:size], offset)); err != nil {
			return err
		}
		if slices.Compare(a[:size], b[:size]) != 0 { // which takes NaN as equal to itself, and leaves it to Init
			return fmt.Errorf("%s: tensors %q and %q differ, but the config ties them; set its tie_word_embeddings to false to use both",
				folder.Path(untiedHead), embedding, untiedHead)
		}
	}
	return nil
}

// Files returns the names that transformers, or peft for a net with LoRA, expects for the file of [Net.Layout] and
// for what [Net.WriteConfig] writes.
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
		params = append(params, p.Name)
	}
	file, _ := n.Files()
	return naming.Layout(file, params)
}

// WriteConfig writes the config that goes with the weights. That of an adapter holds base, the name or the
// path of the model that it adapts, and that model's revision on the hub unless it is empty.
func (n *Net) WriteConfig(w io.Writer, base, revision string) error {
	if n.lora != nil {
		return writeConfig(w, n.adapterConfig(base, revision))
	}
	return writeConfig(w, n.config.saved(device.Float32))
}

func writeConfig(w io.Writer, config map[string]any) error {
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
func (c *Config) saved(dtype device.DType) map[string]any {
	config := map[string]any{}
	for key, value := range c.original {
		config[key] = value
	}
	delete(config, "transformers_weights") // the name of a file other than model.safetensors
	config["architectures"] = []string{architectures[c.ModelType].class}
	config["dtype"] = dtype.String()
	if c.original["torch_dtype"] != nil { // its name in transformers 4
		config["torch_dtype"] = dtype.String()
	}
	return config
}
