package ops

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/compute"
)

// CrossEntropy takes x as logits [samples, classes] and returns each sample's loss, -log softmax(x)[label],
// in float32. Follow it with [Tensor.Mean] for PyTorch's default, or with [Tensor.Sum].
//
// The labels come from the host, where they can be checked without waiting for the device. They are copied.
func (x *Tensor) CrossEntropy(labels []int32) *Tensor {
	const name = "cross-entropy"
	t := x.tape
	if !t.readyFloats(name, x) {
		return t.failed()
	}
	if len(x.shape) != 2 || x.shape[0] != len(labels) {
		return t.failf(name, "logits %v and labels [%d] are not [samples classes] and [samples]", x.shape, len(labels))
	}
	for i, label := range labels {
		if label < 0 || int(label) >= x.shape[1] {
			return t.failf(name, "sample %d has label %d, but the classes are 0 to %d", i, label, x.shape[1]-1)
		}
	}
	targets := t.Tensor(device.Ints(labels), len(labels))
	defer targets.Free()
	return t.Apply(Op{
		Name: name, Inputs: []*Tensor{x, targets}, Shape: x.shape[:1], DType: device.Float32, StateLen: 2 * len(labels),
		Forward: launch(func(c Call) compute.CrossEntropy {
			return compute.CrossEntropy{Loss: c.Out, Stats: c.State, Logits: c.In[0], Labels: c.In[1]}
		}),
		Rules: []Rule{{For: []int{0}, Reads: []int{0, 1, State}, Run: launch(func(c Call) compute.CrossEntropyGrad {
			return compute.CrossEntropyGrad{DLogits: c.DIn[0], DLoss: c.DOut, Stats: c.State, Logits: c.In[0], Labels: c.In[1]}
		})}},
	})
}
