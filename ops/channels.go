package ops

import "slices"

// channels returns the numbers of channels and of values in each channel of one sample, or fails the tape.
func (x *Tensor) channels(name string, layout Layout) (channels, spatial int, ok bool) {
	if !layout.known(x.tape, name) {
		return 0, 0, false
	}
	if len(x.shape) < 2 || slices.Contains(x.shape[1:], 0) {
		want := map[Layout]string{ChannelsFirst: "[batch channels ...]", ChannelsLast: "[batch ... channels]"}[layout]
		x.tape.failf(name, "input %v is not %s with values in each sample", x.shape, want)
		return 0, 0, false
	}
	channels, rest := layout.split(x.shape)
	return channels, product(rest), true
}

// fitsChannels reports whether an optional operand has a value for each of x's channels, and fails the tape if not.
func (x *Tensor) fitsChannels(name string, channels int, what string, operand *Tensor) bool {
	if !operand.absentOrVector(channels) {
		x.tape.failf(name, "input %v and %s %v differ in channels", x.shape, what, operand.shape)
	}
	return x.tape.err == nil
}
