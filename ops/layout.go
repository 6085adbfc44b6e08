package ops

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
