package lm

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/ops"
)

// gpt2 is a GPT-2: learned positions, LayerNorm, one projection for queries, keys and values, and GELU.
type gpt2 struct {
	*Config
	activation               func(*ops.Tensor) *ops.Tensor
	scaleByDim, scaleByLayer bool
}

func parseGPT2(c *Config, f fields) {
	heads := f.either("num_attention_heads", "n_head") // transformers takes the names of other models too
	c.Vocab = f.size("vocab_size", 50257, maxVocab)
	c.MaxPositions = f.size(f.either("max_position_embeddings", "n_positions"), 1024, maxPositions)
	c.width = f.size(f.either("hidden_size", "n_embd"), 768, maxWidth)
	c.inner = f.sizeOr("n_inner", 4*c.width, 4*c.width, maxInner)
	c.layers = f.size(f.either("num_hidden_layers", "n_layer"), 12, maxLayers)
	c.heads = f.size(heads, 12, maxHeads)
	c.kvHeads, c.headDim = c.heads, c.evenHeadDim(f, heads)
	c.eps = float32(f.positive("layer_norm_epsilon", 1e-5))
	c.tied = f.flag("tie_word_embeddings", true)
	c.readEndTokens(f, 50256)

	g := gpt2{c, (*ops.Tensor).GELUTanh, f.flag("scale_attn_weights", true), f.flag("scale_attn_by_inverse_layer_idx", false)}
	c.traits.ScaleByDim, c.traits.ScaleByLayer = g.scaleByDim, g.scaleByLayer
	c.traits.Activation = f.choice("activation_function", "gelu_new", "gelu_new", "gelu_pytorch_tanh", "gelu_fast", "gelu", "relu")
	switch c.traits.Activation {
	case "gelu":
		g.activation = (*ops.Tensor).GELU
	case "relu":
		g.activation = (*ops.Tensor).ReLU
	}
	c.build = g.build
}

func (g gpt2) build(b *builder) {
	b.root, b.transposed = "transformer.", true
	embedding := b.table("transformer.wte", g.Vocab)
	positional := b.table("transformer.wpe", g.MaxPositions)
	drop := dropout("transformer.drop")
	b.embed = func(r *run, tokens []int32) *ops.Tensor {
		return drop(r, sum(r.lookUp(embedding, tokens), r.lookUp(positional, r.positions)))
	}
	for i := range g.layers {
		block := fmt.Sprintf("transformer.h.%d.", i)
		b.residual(b.layerNorm(block+"ln_1"),
			b.linear(block+"attn.c_attn", g.width, 3*g.width, true),
			g.attention(block+"attn", i),
			b.linear(block+"attn.c_proj", g.width, g.width, true),
			dropout(block+"attn.resid_dropout"))
		b.residual(b.layerNorm(block+"ln_2"),
			b.linear(block+"mlp.c_fc", g.width, g.inner, true),
			func(_ *run, x *ops.Tensor) *ops.Tensor { return then(x, g.activation) },
			b.linear(block+"mlp.c_proj", g.inner, g.width, true),
			dropout(block+"mlp.dropout"))
	}
	b.finish(b.layerNorm("transformer.ln_f"), embedding)
}

func (g gpt2) attention(name string, index int) layer {
	scale := 1.0
	if g.scaleByDim {
		scale /= math.Sqrt(float64(g.headDim))
	}
	if g.scaleByLayer {
		scale /= float64(index + 1)
	}
	return func(r *run, qkv *ops.Tensor) *ops.Tensor {
		if r.cache != nil {
			qkv = reshaped(qkv, -1, g.width)
			defer qkv.Free()
			return r.attend(name, g.third(r, qkv, 0), g.third(r, qkv, 1), g.third(r, qkv, 2), scale)
		}
		qkv = r.spread(reshaped(qkv, 1, -1, 3, g.heads, g.headDim))
		defer qkv.Free()
		return r.collect(qkv.PackedAttention(r.attentionOptions(name, scale)))
	}
}

// third copies the queries, the keys or the values out of qkv, in which each token has a row of each.
func (g gpt2) third(r *run, qkv *ops.Tensor, which int) *ops.Tensor {
	rows := make([]int32, len(r.positions))
	for i := range rows {
		rows[i] = int32(3*i + which)
	}
	return reshaped(qkv.TakeRows(rows), 1, -1, g.heads, g.headDim)
}
