package adversarial

import (
	"context"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/imageset"
	"github.com/zeroshard/zeroshard/internal/sizing"
	"github.com/zeroshard/zeroshard/internal/vision"
	"github.com/zeroshard/zeroshard/ops"
	"github.com/zeroshard/zeroshard/ops/nn"
	"github.com/zeroshard/zeroshard/zero"
)

// workload describes passes of a batch of images, with so many under attack at once on all ranks, from some sets.
func workload(config vision.Config, specs []zero.Spec, batch, attacked int, sets ...*imageset.Set) sizing.Workload {
	const copies = 4 // of an image in float32: clean, attacked, the change and its gradient
	pixels := int64(config.Len())
	w := sizing.Workload{Specs: specs, Thrifts: 1, Heap: copies * 4 * pixels * int64(attacked)}
	for _, set := range sets {
		w.Heap += set.Heap(ownView(set), 1)
	}
	for _, spec := range specs {
		w.Lease = max(w.Lease, int(sizing.Elements(spec)))
	}
	// An attack that also takes the weights' gradients holds the most.
	w.Rehearse = func(ctx context.Context, engine *zero.Engine, memory ops.Options, _ int) error {
		c, err := newClassifier(engine, memory, config)
		if err != nil {
			return err
		}
		tape := ops.NewTape(ctx, memory)
		defer tape.Close()
		x := tape.Full(device.Float32, 0, batch, config.Channels, config.Height, config.Width).Watch()
		loss := c.model.Forward(x).CrossEntropy(make([]int32, batch)).Sum()
		_, err = c.model.Backward(loss, nn.BackwardOptions{Inputs: []*ops.Tensor{x}})
		return err
	}
	return w
}
