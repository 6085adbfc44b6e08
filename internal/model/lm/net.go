// Package lm is causal language models: GPT-2 and the Llama family, with or without LoRA adapters.
//
// A [Config] is a parsed config.json. A [Net] adds what a run chooses, and holds no weights: it describes them to an
// engine, by the names and layouts that transformers has, and computes with those of any rank's [nn.Model].
package lm

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/ops"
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
	dropout float32

	params     []param         // in order of use
	root       string          // starts the name of every parameter but the head
	transposed bool            // linear weights are [in, out], unless they are quantised
	quantised  map[string]bool // the names of the weights that are
	adapted    []string        // the linear layers that have an adapter

	embed           func(r *run, tokens []int32) *ops.Tensor // gives [tokens, width], in float32
	branches        []layer                                  // each adds to the residual stream: two to a block
	norm            layer                                    // before the head
	embedding, head string                                   // their weights' names
}

type param struct {
	name   string
	shape  []int
	tiled  bool // it is leased a tile at a time
	frozen bool
	bound  float32 // an adapter starts uniform within it
}

// New returns the net that a config from [ParseConfig] describes.
func New(config *Config, options Options) (*Net, error) {
	var faults fault.Fields
	faults.That(0 <= options.Dropout && options.Dropout < 1, "dropout", options.Dropout, "at least 0 and below 1")
	b := &builder{Net: &Net{config: config, dropout: options.Dropout, quantised: map[string]bool{}}, nf4: options.NF4}
	if options.LoRA != nil {
		b.useLoRA(*options.LoRA, &faults)
	}
	if err := faults.Err(); err != nil {
		return nil, err
	}
	config.build(b)
	if err := b.checkTargets(); err != nil {
		return nil, err
	}
	if b.elements > maxElements {
		return nil, fmt.Errorf("the model has %d parameters, and %d is the most", b.elements, maxElements)
	}
	if err := b.freeze(options.Freeze); err != nil {
		return nil, err
	}
	return b.Net, nil
}

// Specs returns the parameters in order of use. The model's own have no Init, and the Source of a frozen one has only the
// type that the config claims: see [Net.InitFrom].
//
// Adapters are float32 at any precision. So is what Options.Freeze freezes in a model that is saved whole: a frozen
// parameter has no master, and would come out rounded.
func (n *Net) Specs(seed uint64) []zero.Spec {
	specs := make([]zero.Spec, len(n.params))
	for i, p := range n.params {
		specs[i] = zero.Spec{Name: p.name, Shape: slices.Clone(p.shape), Frozen: p.frozen}
		if p.bound > 0 {
			specs[i].Init = nn.Uniform(p.name, seed, p.bound).Init
		}
		if p.frozen && !isAdapter(p.name) {
			specs[i].Source.DType = n.config.StoredType()
		}
		if n.quantised[p.name] {
			specs[i].Encoding = device.NF4
		} else if isAdapter(p.name) || p.frozen && n.lora == nil {
			specs[i].Precision = device.Float32
		}
	}
	return specs
}

// LargestLease returns the number of elements in the largest parameter, or tile of one, that is leased at once.
// It may be float32 at any precision: see [Net.Specs].
func (n *Net) LargestLease() (largest int) {
	for _, p := range n.params {
		rows := p.shape[0]
		if p.tiled {
			rows = min(rows, nn.TileRows)
		}
		largest = max(largest, rows*safetensors.Elements(p.shape[1:]))
	}
	return largest
}

// BaseElements counts those of the parameters that are not adapters.
func (n *Net) BaseElements() (elements int64) {
	for _, p := range n.params {
		if !isAdapter(p.name) {
			elements += int64(safetensors.Elements(p.shape))
		}
	}
	return elements
}

// Tied returns the name of the weight that is both the embedding and the head, or "" if they are two.
func (n *Net) Tied() string {
	if n.embedding != n.head {
		return ""
	}
	return n.embedding
}

// Layer returns the net for [nn.Bind]. Its Forward takes int32 tokens [rows, len] to the head's input [rows, len, width].
func (n *Net) Layer() nn.Layer {
	return nn.Layer{Specs: n.Specs, Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
		tokens, err := x.Ints()
		shape := x.Shape()
		if err != nil || len(shape) != 2 {
			return x.Tape().Fail(fmt.Errorf("the tokens %v are not int32[rows len]", x))
		}
		r := &run{Net: n, model: m, tape: x.Tape()}
		batch := Batch{Lengths: slices.Repeat(shape[1:], shape[0]), Tokens: tokens, Labels: tokens}
		return reshaped(n.norm(r, r.stream(batch, len(n.branches))), shape[0], shape[1], n.config.width)
	}}
}
