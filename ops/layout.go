package ops

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A Layout says where the channels are among the dimensions of a batch of images or sequences.
type Layout int

const (
	// ChannelsFirst is [batch, channels, height, width], or [batch, channels, ...]: PyTorch's order.
	ChannelsFirst Layout = iota
	// ChannelsLast is [batch, height, width, channels], or [batch, ..., channels]. Deep networks run faster in it.
	ChannelsLast
)

// known reports whether an operator may go on with a layout, and fails the tape if not.
func (l Layout) known(t *Tape, op string) bool {
	if l != ChannelsFirst && l != ChannelsLast {
		t.failf(op, "layout %d is neither ChannelsFirst nor ChannelsLast", l)
	}
	return t.err == nil
}

// split returns the channels of a shape of two or more dimensions, and the dimensions that are neither those nor the batch.
func (l Layout) split(shape []int) (channels int, spatial []int) {
	if last := len(shape) - 1; l == ChannelsLast {
		return shape[last], shape[1:last]
	}
	return shape[1], shape[2:]
}

// join undoes split.
func (l Layout) join(batch, channels int, spatial ...int) []int {
	if l == ChannelsLast {
		return slices.Concat([]int{batch}, spatial, []int{channels})
	}
	return slices.Concat([]int{batch, channels}, spatial)
}

// channelAxis returns where the channels are among the four dimensions of images.
func (l Layout) channelAxis() int { return slices.Index(l.join(0, 1, 0, 0), 1) }

// describe names the dimensions of images, for an error.
func (l Layout) describe(channels string) string {
	return fmt.Sprint(slices.Insert([]string{"batch", "height", "width"}, l.channelAxis(), channels))
}

// ToChannelsLast returns a copy of x [batch, channels, ...] as [batch, ..., channels].
func (x *Tensor) ToChannelsLast() *Tensor {
	return x.moveChannels("to channels last", ChannelsFirst, ChannelsLast)
}

// ToChannelsFirst returns a copy of x [batch, ..., channels] as [batch, channels, ...].
func (x *Tensor) ToChannelsFirst() *Tensor {
	return x.moveChannels("to channels first", ChannelsLast, ChannelsFirst)
}

func (x *Tensor) moveChannels(name string, from, to Layout) *Tensor {
	x.tape.requireFloats(name, x)
	if len(x.shape) < 2 {
		return x.tape.failf(name, "input %v does not have both a batch and channels", x.shape)
	}
	batch := x.shape[0]
	channels, spatial := from.split(x.shape)
	pixels := product(spatial)
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x}, Shape: to.join(batch, channels, spatial...), DType: x.dtype,
		Forward: launch(func(c Call) compute.MoveChannels {
			return compute.MoveChannels{Dst: c.Out, Src: c.In[0], Batch: batch, Channels: channels, Pixels: pixels, Last: to == ChannelsLast}
		}),
		Rules: []Rule{{For: []int{0}, Run: launch(func(c Call) compute.MoveChannels {
			return compute.MoveChannels{Dst: c.DIn[0], Src: c.DOut, Batch: batch, Channels: channels, Pixels: pixels, Last: from == ChannelsLast}
		})}},
	})
}
