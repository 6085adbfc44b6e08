package lm_test

import (
	"context"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/lm"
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
		for _, pass := range []lm.Pass{{Training: true}, recomputeAll} {
			var m meter
			loss := v.Loss(model, newTape(t, m.options()), batch, pass)
			assert.Equal(t, labelled(batch)*width+1, m.live)
			_, err := model.Backward(loss, nn.BackwardOptions{})
			require.NoError(t, err)
			assert.Equal(t, 1, m.live, "backward leaves only the loss")
		}
	})
}

func TestLargestLease(t *testing.T) {
	v := fixture(t, "gpt2-tiles", lm.Options{})
	model, _ := v.bind(t, zero.Config{})
	tiles := model.Tiles(newTape(t, ops.Options{}), "transformer.wte.weight")
	assert.Len(t, tiles, 3)
	assert.Equal(t, tiles[0].Len(), v.LargestLease())
}
