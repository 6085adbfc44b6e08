// Package clip holds the arithmetic between a gradient and its update: clipping, and the loss scale.
// It does no I/O. Both come down to numbers that the update kernel takes, so neither costs a pass over memory.
package clip
