package lm

import (
	"fmt"
	"math"

	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// llama is a model of the Llama family: RMSNorm, rotary positions, grouped-query attention and SwiGLU.
type llama struct {
	*Config
	qkvBias, outBias, mlpBias bool
	headNorm                  bool // each head's queries and keys have an RMSNorm
	frequencies               []float32
}

func (l *llama) build(r *run) (p parts) {
	p.positions = nn.Func(func(x *ops.Tensor) *ops.Tensor {
		r.angles = r.tape.RotaryAngles(l.frequencies, r.positions)
		return x
	})
	for i := range l.layers {
		block := fmt.Sprintf("model.layers.%d.", i)
		p.halves = append(p.halves, nn.Residual(
			nn.RMSNorm(block+"input_layernorm", l.width, l.eps),
			r.product(l.attention(r, block+"self_attn")),
			r.linear(block+"self_attn.o_proj", l.heads*l.headDim, l.width, l.outBias),
		), nn.Residual(
			nn.RMSNorm(block+"post_attention_layernorm", l.width, l.eps),
			nn.Parallel(func(y ...*ops.Tensor) *ops.Tensor { return y[0].SwiGLU(y[1]) },
				r.linear(block+"mlp.gate_proj", l.width, l.inner, l.mlpBias),
				r.linear(block+"mlp.up_proj", l.width, l.inner, l.mlpBias)),
			r.linear(block+"mlp.down_proj", l.inner, l.width, l.mlpBias),
		))
	}
	p.norm = nn.RMSNorm("model.norm", l.width, l.eps)
	return p
}

func (l *llama) attention(r *run, name string) nn.Layer {
	project := func(letter string, heads int) []nn.Layer {
		return []nn.Layer{
			r.linear(name+"."+letter+"_proj", l.width, heads*l.headDim, l.qkvBias),
			nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Reshape(1, -1, heads, l.headDim) }),
		}
	}
	rotated := func(letter string, heads int) nn.Layer {
		layers := project(letter, heads)
		if l.headNorm {
			layers = append(layers, nn.RMSNorm(name+"."+letter+"_norm", l.headDim, l.eps))
		}
		return nn.Sequential(append(layers, nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Rotary(r.angles) }))...)
	}
	attend := func(y ...*ops.Tensor) *ops.Tensor {
		return r.attend(name, y[0], y[1], y[2], 1/math.Sqrt(float64(l.headDim)))
	}
	return nn.Parallel(attend, rotated("q", l.heads), rotated("k", l.kvHeads), nn.Sequential(project("v", l.kvHeads)...))
}
