// Package lm is causal language models: GPT-2 and the Llama family, with or without LoRA adapters.
//
// A [Config] is a parsed config.json. A [Net] adds what a run chooses, and holds no weights: it describes them to an
// engine, by the names and layouts that transformers has, and computes with those of any rank's [nn.Model].
package lm

import (
	"cmp"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// Options says how a model is trained.
type Options struct {
	// LoRA, if set, freezes the model and adds adapters to it.
	LoRA *LoRA
	// Freeze holds patterns of the names of parameters to leave as they are. One with * or ? must match a whole
	// name, and these match dots too. One without matches whole parts between dots, such as "wte" or "h.0".
	Freeze []string
	// Dropout is the chance of dropping a value, wherever the architecture has dropout and at an adapter's input.
	// The rates in the config are not used.
	Dropout float32
	// NF4 freezes the weights of the blocks' linear layers, and keeps them in that type.
	NF4 bool
}

// A Net is a model's parameters and computation. It never changes, so ranks may share it.
type Net struct {
	config  *Config
	lora    *LoRA
	targets *regexp.Regexp // of the linear layers that get an adapter
	dropout float32
	nf4     bool

	params  []zero.Spec // in order of use
	adapted []string    // the linear layers that have an adapter
}

const untiedHead = "lm_head.weight"

// New returns the net that a config from [ParseConfig] describes.
func New(config *Config, options Options) (*Net, error) {
	var faults fault.Fields
	faults.That(0 <= options.Dropout && options.Dropout < 1, "dropout", options.Dropout, "at least 0 and below 1")
	n := &Net{config: config, dropout: options.Dropout, nf4: options.NF4}
	if options.LoRA != nil {
		n.useLoRA(*options.LoRA, &faults)
	}
	if err := faults.Err(); err != nil {
		return nil, err
	}
	n.describe()
	if err := n.checkTargets(); err != nil {
		return nil, err
	}
	if elements := countElements(n.params, func(string) bool { return true }); elements > maxElements {
		return nil, fmt.Errorf("the model has %d parameters, and %d is the most", elements, maxElements)
	}
	if err := n.freeze(options.Freeze); err != nil {
		return nil, err
	}
	return n, nil
}

// describe lists the parameters of the net's layers, and the layers that have adapters.
func (n *Net) describe() {
	p := n.config.build(&run{Net: n})
	n.params = nn.Sequential(n.embedding(), p.positions, nn.Sequential(p.halves...), p.norm).Specs(0)
	if !n.config.tied {
		n.params = append(n.params, zero.Spec{Name: untiedHead, Shape: []int{n.config.Vocab, n.config.width}})
	}
	for i, spec := range n.params {
		n.params[i].Init, n.params[i].Frozen = nil, spec.Frozen || n.lora != nil && !isAdapter(spec.Name)
		if layer, ok := strings.CutSuffix(spec.Name, ".lora_A.weight"); ok {
			n.adapted = append(n.adapted, layer)
		}
	}
}

func (n *Net) embedding() nn.Layer {
	return nn.Embedding(n.config.embedding, n.config.Vocab, n.config.width)
}

// table and head return the names of the embedding's weight and of the head's.
func (n *Net) table() string { return n.config.embedding + ".weight" }
func (n *Net) head() string  { return cmp.Or(n.Tied(), untiedHead) }

// linear returns one of the blocks' linear layers, quantised and with an adapter if the net's options say so.
func (n *Net) linear(name string, in, out int, biased bool) nn.Layer {
	// NF4's blocks run along the inputs, as they do in transformers.
	layer := nn.Linear(name, in, out, nn.LinearOptions{NoBias: !biased, Transposed: n.config.transposed && !n.nf4})
	if plain := layer.Specs; n.nf4 {
		layer.Specs = func(seed uint64) []zero.Spec {
			specs := plain(seed)
			specs[0].Frozen, specs[0].Encoding = true, device.NF4
			return specs
		}
	}
	if n.targets != nil && n.targets.MatchString(name) {
		return n.adapt(name, in, out, layer)
	}
	return layer
}

// Specs returns the parameters in order of use. The model's own have no Init, and the Source of a frozen one has only the
// type that the config claims: see [Net.InitFrom].
//
// Adapters are float32 at any precision. So is what Options.Freeze freezes in a model that is saved whole: a frozen
// parameter has no master, and would come out rounded.
func (n *Net) Specs(seed uint64) []zero.Spec {
	specs := slices.Clone(n.params)
	for i := range specs {
		spec := &specs[i]
		if spec.Shape = slices.Clone(spec.Shape); strings.HasSuffix(spec.Name, ".lora_A.weight") {
			spec.Init = nn.Uniform(spec.Name, seed, float32(1/math.Sqrt(float64(spec.Shape[1])))).Init
		}
		if spec.Frozen && !isAdapter(spec.Name) {
			spec.Source.DType = n.config.StoredType()
		}
		if isAdapter(spec.Name) || spec.Frozen && n.lora == nil && spec.Encoding == 0 {
			spec.Precision = device.Float32
		}
	}
	return specs
}

// LargestLease returns the number of elements in the largest parameter, or tile of one, that is leased at once.
// It may be float32 at any precision: see [Net.Specs].
func (n *Net) LargestLease(tileRows int) (largest int) {
	for _, p := range n.params {
		rows := p.Shape[0]
		if p.Name == n.table() || p.Name == untiedHead || p.Name == positionTable+".weight" {
			rows = min(rows, tileRows)
		}
		largest = max(largest, rows*safetensors.Elements(p.Shape[1:]))
	}
	return largest
}

// BaseElements counts those of the parameters that are not adapters.
func (n *Net) BaseElements() int64 {
	return countElements(n.params, func(name string) bool { return !isAdapter(name) })
}

func countElements(specs []zero.Spec, counts func(name string) bool) (elements int64) {
	for _, spec := range specs {
		if counts(spec.Name) {
			elements += int64(safetensors.Elements(spec.Shape))
		}
	}
	return elements
}

// Tied returns the name of the weight that is both the embedding and the head, or "" if they are two.
func (n *Net) Tied() string {
	if n.config.tied {
		return n.table()
	}
	return ""
}
