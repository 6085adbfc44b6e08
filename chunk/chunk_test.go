package chunk_test

import (
	"context"
	"fmt"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/offload"
)

// open returns a chunk of one tensor, whose weights are zeros, on a rank that is alone.
func open(tensor chunk.Tensor, class chunk.Class) (*chunk.Chunk, *offload.Account) {
	pool, _ := offload.NewPool(offload.Budget{})
	account := pool.Open(offload.Need{})
	contents := chunk.Pack([]chunk.Tensor{tensor}, 1, tensor.Len)[0]
	contents.Row, class.Precision = tensor.Row, device.Float32
	c := chunk.New(0, contents, class, chunk.Sharding{Ranks: 1, Stage: 3})
	c.Open(account)
	held := chunk.Pins{Account: account}
	defer held.Release()
	held.Write(c.Weights).Fill(c.Whole, 0)
	return c, account
}

// descend is plain gradient descent at a rate of 1.
func descend(*chunk.Fragment) chunk.Update {
	return chunk.Update{Apply: func(o chunk.Operands) error {
		master, _ := o.Master.HostFloats()
		grad, _ := o.Grad.HostFloats()
		for i, g := range grad {
			master[i] -= g
		}
		return nil
	}}
}

func weights(c *chunk.Chunk, account *offload.Account) []float32 {
	held := chunk.Pins{Account: account}
	defer held.Release()
	values, _ := held.Read(c.Weights).At(c.Fragments[0].Range).HostFloats()
	return slices.Clone(values)
}

// A chunk goes through one step of two backward passes.
func ExampleChunk() {
	c, account := open(chunk.Tensor{Len: 2}, chunk.Class{})
	defer account.Close()
	show := func(when string) {
		total := c.Ledger.Total()
		fmt.Printf("%s: %v, norm %v\n", when, c.State(), total.L2())
	}
	for range 2 {
		held, f := chunk.Pins{Account: account}, c.Fragments[0]
		c.Grad.Add(held.Write(c.Grad.Plane), f, f.Range, device.Floats([]float32{3, 4}))
		held.Release()
		show("after backward")
	}
	c.QueueUpdate(descend)
	c.ResetGradient()
	show("after the step")
	if err := c.RunUpdate(context.Background()); err != nil {
		panic(err)
	}
	fmt.Println(c.State(), "with weights", weights(c, account))
	// Output:
	// after backward: accumulating, norm 5
	// after backward: accumulating, norm 10
	// after the step: waiting for its update, norm 0
	// idle with weights [-6 -8]
}

func TestIllegalMovesPanic(t *testing.T) {
	c, account := open(chunk.Tensor{Len: 2}, chunk.Class{})
	defer account.Close()
	assert.PanicsWithValue(t, "chunk 0 is idle, and cannot run an update", func() { _ = c.RunUpdate(t.Context()) })
	c.QueueUpdate(descend)
	assert.PanicsWithValue(t, "chunk 0 is waiting for its update, and cannot have a plane pinned", func() { weights(c, account) })
	assert.Panics(t, func() { c.QueueUpdate(descend) })

	frozen, other := open(chunk.Tensor{Len: 2}, chunk.Class{Frozen: true})
	defer other.Close()
	assert.PanicsWithValue(t, "chunk 0 is frozen, and cannot queue an update", func() { frozen.QueueUpdate(descend) })
}

func TestAPartialWriteIsMeasuredWhenTheNormIsNeeded(t *testing.T) {
	c, account := open(chunk.Tensor{Len: 4}, chunk.Class{})
	defer account.Close()
	held := chunk.Pins{Account: account}
	c.Grad.Add(held.Write(c.Grad.Plane), c.Fragments[0], chunk.Range{Lo: 1, Hi: 3}, device.Floats([]float32{3, 4}))
	held.Release()
	require.Equal(t, clip.Edited, c.Ledger.State(0))
	require.NoError(t, c.MeasureEdits())
	total := c.Ledger.Total()
	assert.Equal(t, 5.0, total.L2())
}

func TestASparseChunkUpdatesOnlyTheRowsThatHaveAGradient(t *testing.T) {
	c, account := open(chunk.Tensor{Len: 256, Row: 2}, chunk.Class{Kind: chunk.Sparse})
	defer account.Close()
	all := func(int) bool { return true }
	require.False(t, c.Changes(all))
	require.NoError(t, c.Rows.Write(chunk.InOrder([]int{2, 0, 2}), device.Floats([]float32{1, 1, 0, 12, 2, 3}), true))
	require.True(t, c.Changes(all))
	require.NoError(t, c.MeasureEdits())
	total := c.Ledger.Total()
	assert.Equal(t, 13.0, total.L2())

	c.QueueUpdate(descend)
	c.ResetGradient()
	require.NoError(t, c.RunUpdate(t.Context()))
	assert.Equal(t, []float32{0, -12, 0, 0, -3, -4, 0, 0}, weights(c, account)[:8])
	assert.Equal(t, chunk.Idle, c.State())
}
