package lm

import (
	"regexp"

	"github.com/zeroshard/zeroshard/ops"
)

const untiedHead = "lm_head.weight"

// A builder makes layers and lists their parameters, so an architecture calls it in order of use.
type builder struct {
	*Net
	targets *regexp.Regexp // of the linear layers that get an adapter
}

func (b *builder) add(p param) string {
	p.frozen = b.lora != nil && !p.adapter
	b.params = append(b.params, p)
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
func (b *builder) finish(norm layer, words string) {
	b.norm, b.words, b.head = norm, words, words
	if !b.config.tied {
		b.head = b.add(param{name: untiedHead, shape: []int{b.config.Vocab, b.config.width}, tiled: true})
	}
}

func (b *builder) linear(name string, in, out int, biased bool) layer {
	op, shape := (*ops.Tensor).Linear, []int{out, in}
	if b.transposed {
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
