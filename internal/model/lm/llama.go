package lm

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/ops"
)

// llama is a model of the Llama family: RMSNorm, rotary positions, grouped-query attention and SwiGLU.
type llama struct {
	*Config
	qkvBias, outBias, mlpBias bool
	headNorm                  bool // each head's queries and keys have an RMSNorm
	frequencies               []float32
	pad                       int32 // the token whose lookups give no gradient, or -1
}

func (l *llama) build(b *builder) {
	b.root = "model."
	embedding := b.table("model.embed_tokens", l.Vocab)
	b.embed = func(r *run, tokens []int32) *ops.Tensor {
		r.angles = r.tape.RotaryAngles(l.frequencies, r.positions)
		return withoutPadGradient(r.lookUp(embedding, tokens), tokens, l.pad)
	}
	for i := range l.layers {
		block := fmt.Sprintf("model.layers.%d.", i)
		b.residual(b.rmsNorm(block+"input_layernorm", l.width),
			l.attention(b, block+"self_attn"),
			b.linear(block+"self_attn.o_proj", l.heads*l.headDim, l.width, l.outBias))
		b.residual(b.rmsNorm(block+"post_attention_layernorm", l.width),
			l.gated(b, block+"mlp"),
			b.linear(block+"mlp.down_proj", l.inner, l.width, l.mlpBias))
	}
	b.finish(b.rmsNorm("model.norm", l.width), embedding)
}

func (l *llama) attention(b *builder, name string) layer {
	project := func(letter string, heads int) layer {
		return chain(b.linear(name+"."+letter+"_proj", l.width, heads*l.headDim, l.qkvBias),
			func(_ *run, x *ops.Tensor) *ops.Tensor { return reshaped(x, 1, -1, heads, l.headDim) })
	}
	rotated := func(letter string, heads int) layer {
		layers := []layer{project(letter, heads)}
		if l.headNorm {
			layers = append(layers, b.rmsNorm(name+"."+letter+"_norm", l.headDim))
		}
		return chain(append(layers, rotate)...)
	}
	query, key, value := rotated("q", l.heads), rotated("k", l.kvHeads), project("v", l.kvHeads)
	return func(r *run, x *ops.Tensor) *ops.Tensor {
		return r.attend(name, query(r, view(x)), key(r, view(x)), value(r, x), 1/math.Sqrt(float64(l.headDim)))
	}
}

func rotate(r *run, x *ops.Tensor) *ops.Tensor {
	defer x.Free()
	return x.Rotary(r.angles)
}

func (l *llama) gated(b *builder, name string) layer {
	gateOf := b.linear(name+".gate_proj", l.width, l.inner, l.mlpBias)
	upOf := b.linear(name+".up_proj", l.width, l.inner, l.mlpBias)
	return func(r *run, x *ops.Tensor) *ops.Tensor {
		gate, up := gateOf(r, view(x)), upOf(r, x)
		defer free(gate, up)
		return gate.SwiGLU(up)
	}
}
