package lm

import (
	"context"
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
)

// A Cache holds the keys and values of a sequence so far, so that continuing it costs the new tokens alone. It outlives
// the tapes that use it, and takes its memory from their allocator. The caller must Close it.
type Cache struct {
	allocator     ops.Allocator
	len, capacity int                      // in tokens
	buffers       map[string]device.Buffer // by place in the net
}

// NewCache returns an empty cache for up to so many tokens, on tapes with the given options.
func NewCache(capacity int, memory ops.Options) *Cache {
	if memory.Allocator.Alloc == nil {
		memory.Allocator = ops.Allocator{Alloc: memory.Device.Alloc, Free: memory.Device.Free}
	}
	return &Cache{allocator: memory.Allocator, capacity: capacity, buffers: map[string]device.Buffer{}}
}

// Len returns the number of tokens that it holds. A nil cache holds none.
func (c *Cache) Len() int {
	if c == nil {
		return 0
	}
	return c.len
}

// Close gives the memory back.
func (c *Cache) Close() {
	for _, buffer := range c.buffers {
		c.allocator.Free(buffer)
	}
	clear(c.buffers)
}

// extend consumes the keys or the values of new tokens, [1, tokens, heads, dim], and returns those of all tokens so far.
func (c *Cache) extend(place string, x *ops.Tensor) *ops.Tensor {
	defer x.Free()
	tape, shape := x.Tape(), x.Shape()
	if tape.Err() != nil {
		return tape.Fail(nil)
	}
	width := x.Len() / shape[1]
	if _, ok := c.buffers[place]; !ok {
		buffer, err := c.allocator.Alloc(x.DType(), c.capacity*width)
		if err != nil {
			return tape.Fail(err)
		}
		c.buffers[place] = buffer
	}
	shape[1] += c.len
	all := c.buffers[place].Slice(0, shape[1]*width)
	tape.Apply(ops.Op{Name: "cache", Inputs: []*ops.Tensor{x}, Shape: []int{0}, DType: x.DType(), Forward: func(call ops.Call) error {
		compute.Launch(call.Device, compute.Convert{Dst: all.Slice(c.len*width, all.Len()), Src: call.In[0]})
		return nil
	}}).Free()
	return tape.Weight(ops.Weight{Name: place, Shape: shape, DType: x.DType(), Frozen: true, Lease: func(context.Context) (device.Buffer, func(), error) {
		return all, nil, nil
	}})
}

// Next adds tokens to the sequence in a cache, and returns the logits of the token to follow. The tape needs NoGrad.
func (n *Net) Next(m *nn.Model, tape *ops.Tape, cache *Cache, tokens []int32) ([]float32, error) {
	if cache.len+len(tokens) > cache.capacity {
		return nil, fmt.Errorf("a cache for %d tokens cannot take %d", cache.capacity, cache.len+len(tokens))
	}
	r := &run{Net: n, model: m.In(nn.Evaluation), tape: tape, cache: cache}
	lastOnly := append(slices.Repeat([]int32{NoLabel}, max(len(tokens)-1, 0)), 0)
	x := r.hidden(Batch{Lengths: []int{len(tokens)}, Tokens: tokens, Labels: lastOnly}, true)
	y := then(x, func(x *ops.Tensor) *ops.Tensor { return n.Logits(m, x) })
	defer y.Free()
	logits, err := y.Floats()
	if err != nil {
		return nil, err
	}
	cache.len += len(tokens)
	return logits, nil
}
