package lm_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/dryrun"
	"github.com/zeroshard/zeroshard/internal/model/lm"
	"github.com/zeroshard/zeroshard/offload"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// A meter counts the elements that a tape has in memory, and the sizes of what it packs and unpacks.
type meter struct {
	live             int
	packed, unpacked []int
}

func (m *meter) options() ops.Options {
	var cpu device.Device
	return ops.Options{
		Allocator: ops.Allocator{
			Alloc: func(t device.DType, n int) (device.Buffer, error) { m.live += n; return cpu.Alloc(t, n) },
			Free:  func(b device.Buffer) { m.live -= b.Len(); cpu.Free(b) },
		},
		SaveHook: ops.SaveHook{
			Pack: func(_ context.Context, values device.Buffer) (any, error) {
				m.packed = append(m.packed, values.Len())
				data, _ := values.HostBytes()
				return slices.Clone(data), nil
			},
			Unpack: func(_ context.Context, handle any, dst device.Buffer) error {
				m.unpacked = append(m.unpacked, dst.Len())
				data, _ := dst.HostBytes()
				copy(data, handle.([]byte))
				return nil
			},
			Discard: func(any) {},
		},
	}
}

func TestOnlyTheHeadsInputOutlivesForward(t *testing.T) {
	eachVariant(t, func(t *testing.T, name string) {
		v := fixture(t, name, lm.Options{Dropout: 0.1})
		model, _ := v.bind(t, zero.Config{})
		batch, width := v.Batches[0], v.specs[0].Shape[1]
		for _, how := range []pass{{Training: true}, recomputeAll} {
			var m meter
			loss := v.loss(model, newTape(t, m.options()), batch, how)
			assert.Equal(t, labelled(batch)*width+1, m.live)
			_, err := model.Backward(loss, nn.BackwardOptions{})
			require.NoError(t, err)
			assert.Equal(t, 1, m.live, "backward leaves only the loss")
		}
	})
}

func TestRecomputedBlocksSaveOnlyTheStream(t *testing.T) {
	for _, name := range []string{"gpt2", "qwen3", "llama-lora"} {
		v := fixture(t, name, lm.Options{})
		model, _ := v.bind(t, zero.Config{})
		batch := v.Batches[0]
		stream := len(batch.Tokens) * v.specs[0].Shape[1]
		var m meter
		require.NoError(t, v.loss(model, newTape(t, m.options()), batch, recomputeAll).Tape().Err())
		large := slices.DeleteFunc(m.packed, func(n int) bool { return n < stream })
		assert.Equal(t, slices.Repeat([]int{stream}, 4), large, "one for each half of two blocks")
	}
}

// dryRun returns the room that a pass takes, as a device with no memory shows it.
func (v variant) dryRun(t *testing.T, batch lm.Batch, how pass) nn.ActivationSize {
	t.Helper()
	on, release := dryrun.New()
	t.Cleanup(release)
	pool := newPool(t, offload.Budget{On: on})
	memory := nn.NewActivations(pool, nn.ActivationSize{Saved: 1})
	defer memory.Close()
	v.specs = blank(v.Specs(0))
	_, engine := v.bind(t, zero.Config{Memory: pool})
	_, err := v.backward(t.Context(), engine, batch, how, memory.Options())
	require.NoError(t, err)
	return memory.Peak()
}

func TestADryRunsBudgetKeepsTheBits(t *testing.T) {
	for _, name := range []string{"gpt2-tiles", "llama-gqa", "llama-lora"} {
		v := fixture(t, name, lm.Options{Dropout: 0.1})
		size := v.dryRun(t, v.Batches[0], recomputeAll)
		pool := newPool(t, offload.Budget{Host: size.Working + 160<<10, Dir: t.TempDir()})
		memory := nn.NewActivations(pool, size)
		got := v.train(t, settings{steps: 3, pass: recomputeAll, tape: memory.Options(), engine: zero.Config{Memory: pool, ChunkBytes: 4 << 10}})
		assert.Equal(t, size.Working, memory.Peak().Working)
		memory.Close()
		assert.Positive(t, pool.Stats().Disk.Peak)
		assert.Equal(t, v.train(t, settings{steps: 3, pass: pass{Training: true}}), got)
	}
}

func TestLargestLease(t *testing.T) {
	v := fixture(t, "gpt2-tiles", lm.Options{})
	model, _ := v.bind(t, zero.Config{})
	tiles := model.Tiles(newTape(t, ops.Options{}), "transformer.wte.weight")
	assert.Len(t, tiles, 3)
	assert.Equal(t, tiles[0].Len(), v.LargestLease(nn.TileRows))
}
