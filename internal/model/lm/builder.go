package lm

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"github.com/zeroshard/zeroshard/internal/format/safetensors"
	"github.com/zeroshard/zeroshard/ops"
)

const untiedHead = "lm_head.weight"

// A builder makes layers and lists their parameters, so an architecture calls it in order of use.
type builder struct {
	*Net
	targets  *regexp.Regexp // of the linear layers that get an adapter
	nf4      bool
	elements int // of all parameters so far
}

func (b *builder) add(p param) string {
	p.frozen = b.lora != nil && !isAdapter(p.name) || b.quantised[p.name]
	b.params = append(b.params, p)
	b.elements += safetensors.Elements(p.shape)
	return p.name
}

func (b *builder) weight(name string, shape ...int) string {
	return b.add(param{name: name, shape: shape})
}

// table adds an embedding, and returns its weight's name.
func (b *builder) table(name string, rows int) string {
	return b.add(param{name: name + ".weight", shape: []int{rows, b.config.width}, tiled: true})
}

// residual adds half a block: layers whose result is added to their input.
func (b *builder) residual(layers ...layer) { b.branches = append(b.branches, chain(layers...)) }

// finish adds the last norm and the head.
func (b *builder) finish(norm layer, embedding string) {
	b.norm, b.embedding, b.head = norm, embedding, embedding
	if !b.config.tied {
		b.head = b.add(param{name: untiedHead, shape: []int{b.config.Vocab, b.config.width}, tiled: true})
	}
}

func (b *builder) linear(name string, in, out int, biased bool) layer {
	op, shape := (*ops.Tensor).Linear, []int{out, in}
	if b.nf4 { // Its blocks run along the inputs, as they do in transformers.
		b.quantised[name+".weight"] = true
	} else if b.transposed {
		op, shape = (*ops.Tensor).LinearT, []int{in, out}
	}
	weight, bias := b.weight(name+".weight", shape...), ""
	if biased {
		bias = b.weight(name+".bias", out)
	}
	base := func(r *run, x *ops.Tensor) *ops.Tensor {
		defer x.Free()
		if !biased {
			return op(x, r.weight(weight), nil)
		}
		return op(x, r.weight(weight), r.weight(bias))
	}
	if b.targets != nil && b.targets.MatchString(name) {
		return b.adapt(name, in, out, base)
	}
	return base
}

func (b *builder) layerNorm(name string) layer {
	weight, bias := b.weight(name+".weight", b.config.width), b.weight(name+".bias", b.config.width)
	return func(r *run, x *ops.Tensor) *ops.Tensor {
		defer x.Free()
		return x.LayerNorm(r.weight(weight), r.weight(bias), r.config.eps)
	}
}

func (b *builder) rmsNorm(name string, size int) layer {
	weight := b.weight(name+".weight", size)
	return func(r *run, x *ops.Tensor) *ops.Tensor {
		defer x.Free()
		return x.RMSNorm(r.weight(weight), r.config.eps)
	}
}

// dropout takes a name so that each place draws numbers of its own.
func dropout(name string) layer {
	return func(r *run, x *ops.Tensor) *ops.Tensor {
		rate, seed := r.draw(name)
		if rate == 0 {
			return x
		}
		defer x.Free()
		return x.Dropout(rate, seed)
	}
}

// freeze freezes the parameters that the patterns of Options.Freeze match.
func (b *builder) freeze(patterns []string) error {
	for _, pattern := range patterns {
		names, err := whole(globExpression(pattern))
		if err != nil {
			return fmt.Errorf("the freeze pattern %.200q: %w", pattern, err)
		}
		matched := false
		for i, p := range b.params {
			if names.MatchString(p.name) {
				b.params[i].frozen, matched = true, true
			}
		}
		if !matched {
			return fmt.Errorf("the freeze pattern %.200q matches no parameter; they have names such as %s and %s",
				pattern, b.params[0].name, b.params[3].name)
		}
	}
	if !slices.ContainsFunc(b.params, func(p param) bool { return !p.frozen }) {
		return errors.New("the freeze patterns leave no parameter to train")
	}
	return nil
}

func globExpression(pattern string) string {
	quoted := regexp.QuoteMeta(pattern)
	if !strings.ContainsAny(pattern, "*?") {
		return `(.*\.)?` + quoted + `(\..*)?`
	}
	return strings.NewReplacer(`\*`, ".*", `\?`, ".").Replace(quoted)
}
