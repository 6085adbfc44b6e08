package lm

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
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
	c.root, c.embedding, c.transposed, c.build = "transformer.", "transformer.wte", true, g.build
}

const positionTable = "transformer.wpe"

func (g gpt2) build(r *run) (p parts) {
	table := nn.Embedding(positionTable, g.MaxPositions, g.width)
	addPositions := nn.Layer{Specs: table.Specs, Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
		return then(lookUp(table, m, r.tape, r.positions), x.Add)
	}}
	p.positions = nn.Sequential(addPositions, nn.Dropout("transformer.drop", r.dropout))
	for i := range g.layers {
		block := fmt.Sprintf("transformer.h.%d.", i)
		p.halves = append(p.halves, nn.Residual(
			nn.LayerNorm(block+"ln_1", g.width, g.eps),
			r.linear(block+"attn.c_attn", g.width, 3*g.width, true),
			r.product(g.attention(r, block+"attn", i)),
			r.linear(block+"attn.c_proj", g.width, g.width, true),
			nn.Dropout(block+"attn.resid_dropout", r.dropout),
		), nn.Residual(
			nn.LayerNorm(block+"ln_2", g.width, g.eps),
			r.linear(block+"mlp.c_fc", g.width, g.inner, true),
			nn.Func(g.activation),
			r.linear(block+"mlp.c_proj", g.inner, g.width, true),
			nn.Dropout(block+"mlp.dropout", r.dropout),
		))
	}
	p.norm = nn.LayerNorm("transformer.ln_f", g.width, g.eps)
	return p
}

func (g gpt2) attention(r *run, name string, index int) nn.Layer {
	scale := 1.0
	if g.scaleByDim {
		scale /= math.Sqrt(float64(g.headDim))
	}
	if g.scaleByLayer {
		scale /= float64(index + 1)
	}
	return nn.Func(func(x *ops.Tensor) *ops.Tensor {
		if r.cache != nil {
			third := func(i int) *ops.Tensor {
				return reshaped(x.Slice(1, i*g.width, (i+1)*g.width), 1, -1, g.heads, g.headDim)
			}
			return r.attend(name, third(0), third(1), third(2), scale)
		}
		qkv := r.spread(x.Reshape(1, -1, 3, g.heads, g.headDim))
		defer qkv.Free()
		return r.collect(qkv.PackedAttention(r.attentionOptions(name, scale)))
	})
}
