package nn_test

import (
	"fmt"
	"testing"

	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/dryrun"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A transformer is GPT-2's body, for tests of memory.
type transformer struct {
	blocks, width, heads, batch, seq int
	recompute                        bool
}

func (c transformer) layer() nn.Layer {
	norm := func(name string) nn.Layer {
		return nn.Layer{
			Specs:   func(seed uint64) []zero.Spec { return []zero.Spec{nn.Uniform(name, seed, 1, c.width)} },
			Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor { return x.LayerNorm(m.Weight(x.Tape(), name), nil, 1e-5) },
		}
	}
	var halves []nn.Layer
	for i := range c.blocks {
		name := fmt.Sprint(i, ".")
		halves = append(halves, c.residual(
			norm(name+"norm1"),
			nn.Linear(name+"qkv", c.width, 3*c.width, nn.LinearOptions{}),
			nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Reshape(c.batch, -1, 3, c.heads, c.width/c.heads) }),
			nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.PackedAttention(ops.AttentionOptions{Causal: true}) }),
			nn.Func(func(x *ops.Tensor) *ops.Tensor { return x.Reshape(-1, c.width) }),
			nn.Linear(name+"out", c.width, c.width, nn.LinearOptions{}),
		), c.residual(
			norm(name+"norm2"),
			nn.Linear(name+"up", c.width, 4*c.width, nn.LinearOptions{}),
			nn.Func((*ops.Tensor).GELUTanh),
			nn.Linear(name+"down", 4*c.width, c.width, nn.LinearOptions{}),
		))
	}
	embed := nn.Layer{
		Specs: func(seed uint64) []zero.Spec { return []zero.Spec{nn.Uniform("table", seed, 1, 2000, c.width)} },
		Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
			ids := make([]int32, x.Len())
			for i := range ids {
				ids[i] = int32(i * 37 % 2000)
			}
			return x.Tape().Embedding(m.Tiles(x.Tape(), "table"), ids)
		},
	}
	return nn.Sequential(embed, nn.Sequential(halves...), norm("norm"), nn.Func((*ops.Tensor).Mean))
}

func (c transformer) residual(layers ...nn.Layer) nn.Layer {
	branch := nn.Sequential(layers...)
	return nn.Layer{Specs: branch.Specs, Forward: func(m *nn.Model, x *ops.Tensor) *ops.Tensor {
		sum := func() *ops.Tensor {
			y := branch.Forward(m, x)
			defer y.Free()
			return y.Add(x)
		}
		if c.recompute {
			return x.Tape().Recompute(sum)
		}
		return sum()
	}}
}

// pass runs forward and backward on a tape of its own.
func (c transformer) pass(t *testing.T, model *nn.Model, options ops.Options) error {
	t.Helper()
	tape := ops.NewTape(t.Context(), options)
	defer tape.Close()
	_, err := model.Backward(model.Forward(tape.Full(device.Float32, 0, c.batch, c.seq)), nn.BackwardOptions{})
	return err
}

// enormous is room for any dry run.
const enormous = 16 << 40

// dryRun returns the room that a pass needs, and the most bytes that were live in working memory at once.
func (c transformer) dryRun(t *testing.T, spill bool) (peak nn.ActivationSize, livePeak int64) {
	t.Helper()
	on, release := dryrun.New()
	defer release()
	pool, layer, size := newPool(t, offload.Budget{On: on}), c.layer(), nn.ActivationSize{Working: enormous}
	if spill {
		size.Saved = enormous
	}
	activations := nn.NewActivations(pool, size)
	defer activations.Close()
	specs := layer.Specs(0)
	for i := range specs {
		specs[i].Init = nil
	}
	model, engine := build(t, nn.Layer{Specs: func(uint64) []zero.Spec { return specs }, Forward: layer.Forward}, zero.Config{Memory: pool, ChunkBytes: int64(16 * c.width * c.width)})
	defer engine.Abort()

	var live int64
	options := activations.Options()
	inner := options.Allocator
	options.Allocator = ops.Allocator{
		Alloc: func(t device.DType, n int) (device.Buffer, error) {
			live += int64(n * t.Size())
			livePeak = max(livePeak, live)
			return inner.Alloc(t, n)
		},
		Free: func(b device.Buffer) { live -= int64(b.Size()); inner.Free(b) },
	}
	require.NoError(t, c.pass(t, model, options))
	return activations.Peak(), livePeak
}
