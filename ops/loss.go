package ops

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// CrossEntropy takes x as logits [samples, classes] and returns each sample's loss, -log softmax(x)[label],
// in float32. Follow it with [Tensor.Mean] for PyTorch's default, or with [Tensor.Sum].
//
// The labels come from the host, where they can be checked without waiting for the device. They are copied.
func (x *Tensor) CrossEntropy(labels []int32) *Tensor {
	const name = "cross-entropy"
	t := x.tape
	t.requireFloats(name, x)
	if len(x.shape) != 2 || x.shape[0] != len(labels) {
		return t.failf(name, "logits %v and labels [%d] are not [samples classes] and [samples]", x.shape, len(labels))
	}
	targets := t.labels(name, labels, x.shape[1])
	defer targets.Free()
	return t.crossEntropy(name, len(labels), []*Tensor{x.digest(name, targets, 0)})
}

// HeadOptions are the settings of [Tensor.LinearCrossEntropy].
type HeadOptions struct {
	// Recompute has backward compute each tile's logits again, so that they are not saved. No bit changes.
	Recompute bool
}

// LinearCrossEntropy is x.Linear(weight, nil).CrossEntropy(labels), for x [samples, in] and a weight that comes
// as tiles: its consecutive ranges of rows, each [rows, in]. Only one tile's weights, logits and gradient are
// in use at a time, so a language model's head needs no room for a whole vocabulary of any of them.
func (x *Tensor) LinearCrossEntropy(tiles []*Tensor, labels []int32, options HeadOptions) *Tensor {
	const name = "linear cross-entropy"
	t := x.tape
	if !t.requireFloats(name, append([]*Tensor{x}, tiles...)...) {
		return t.failed()
	}
	if len(x.shape) != 2 || x.shape[0] != len(labels) {
		return t.failf(name, "input %v and labels [%d] are not [samples in] and [samples]", x.shape, len(labels))
	}
	if len(tiles) == 0 {
		return t.failf(name, "the weight has no tiles")
	}
	firsts := make([]int, len(tiles)+1)
	for i, tile := range tiles {
		if len(tile.shape) != 2 || tile.shape[1] != x.shape[1] {
			return t.failf(name, "input %v and tile %d, %v, are not [samples in] and [rows in]", x.shape, i, tile.shape)
		}
		firsts[i+1] = firsts[i] + tile.shape[0]
	}
	// The tiles' parts of x's gradient are summed in x's type, and they are too many for 16 bits.
	wide, targets := x.Cast(device.Float32), t.labels(name, labels, firsts[len(tiles)])
	defer wide.Free()
	defer targets.Free()
	digests := make([]*Tensor, len(tiles))
	for i, tile := range tiles {
		digest := func() *Tensor {
			logits := wide.Linear(tile, nil)
			defer logits.Free()
			return logits.digest(name, targets, firsts[i])
		}
		if options.Recompute {
			digests[i] = t.Recompute(digest)
		} else {
			digests[i] = digest()
		}
	}
	return t.crossEntropy(name, len(labels), digests)
}

// labels checks labels, and returns a copy of them on the device.
func (t *Tape) labels(name string, labels []int32, classes int) *Tensor {
	for i, label := range labels {
		if label < 0 || int(label) >= classes {
			return t.failf(name, "sample %d has label %d, but the classes are 0 to %d", i, label, classes-1)
		}
	}
	return t.Tensor(device.Ints(labels), len(labels))
}

// digest reduces x, the logits of the classes from first on, to the few numbers that each sample's loss needs.
func (x *Tensor) digest(name string, labels *Tensor, first int) *Tensor {
	return x.tape.Apply(Op{
		Name: name, Inputs: []*Tensor{x, labels}, Shape: []int{labels.Len(), compute.DigestLen}, DType: device.Float32,
		Forward: launch(func(c Call) compute.Digest {
			return compute.Digest{Digests: c.Out, Logits: c.In[0], Labels: c.In[1], First: first}
		}),
		Rules: []Rule{{For: []int{0}, Reads: []int{0, 1, Out}, Run: launch(func(c Call) compute.DigestGrad {
			return compute.DigestGrad{DLogits: c.DIn[0], DDigests: c.DOut, Digests: c.Out, Logits: c.In[0], Labels: c.In[1], First: first}
		})}},
	})
}

// crossEntropy returns each sample's loss, from digests that cover each class once. It frees them.
func (t *Tape) crossEntropy(name string, samples int, digests []*Tensor) *Tensor {
	for _, digest := range digests {
		defer digest.Free()
	}
	return t.Apply(Op{
		Name: name, Inputs: digests, Shape: []int{samples}, DType: device.Float32,
		Forward: launch(func(c Call) compute.CrossEntropy { return compute.CrossEntropy{Loss: c.Out, Digests: c.In} }),
		Rules: []Rule{{For: positionsOf(digests), Reads: positionsOf(digests), Run: launch(func(c Call) compute.CrossEntropyGrad {
			return compute.CrossEntropyGrad{DDigests: c.DIn, Digests: c.In, DLoss: c.DOut}
		})}},
	})
}
