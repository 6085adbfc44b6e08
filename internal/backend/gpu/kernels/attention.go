package kernels

import (
	"fmt"
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

// These are as in tiles.cuh.
const tileSide, tileThreads = 64, 4 * lanesInWarp

// An attentionLaunch has all the sequences of a kernel, forward or backward.
type attentionLaunch struct{ Batches []attentionBatch }

// An attentionBatch is sequences of one length, and has the launch's blocks from FirstBlock on.
type attentionBatch struct {
	compute.AttentionGrad
	Means      device.Buffer // laid out as LogSums: the mean of the gradients of each query's weights, by those weights
	FirstBlock int
}

// attentionKernels are by the type of the factors of their products.
type attentionKernels map[device.DType]gpu.Kernel[attentionLaunch]

var attendKernels, queryGradsKernels, keyGradsKernels = inEachType("attend"), inEachType("queryGrads"), inEachType("keyGrads")

func inEachType(name string) attentionKernels {
	define := func(suffix string) gpu.Kernel[attentionLaunch] {
		return gpu.DefineFor[attentionLaunch](attentionSource, name+suffix, tileThreads)
	}
	return attentionKernels{device.Float32: define("Float32"), device.BFloat16: define("BFloat16"), device.Float16: define("Float16")}
}

func attention(w *gpu.Work, k compute.Attention) {
	operands := compute.AttentionGrad{Y: k.Y, Q: k.Q, K: k.K, V: k.V, LogSums: k.LogSums, AttentionPlan: k.AttentionPlan, Lengths: k.Lengths}
	attendKernels.launch(w, operands, k.Heads, device.Buffer{})
}

// attentionGrad rebuilds the weights twice, for the queries and for the keys, so that no sum is shared between blocks.
func attentionGrad(w *gpu.Work, k compute.AttentionGrad) {
	means := w.Scratch(device.Float32, k.LogSums.Len())
	queryGradsKernels.launch(w, k, k.Heads, means)
	if k.DK.Buffer.Size()+k.DV.Buffer.Size() > 0 {
		keyGradsKernels.launch(w, k, k.KVHeads, means)
	}
}

// launch queues a block for each tile of positions and dimensions, in so many heads of every sequence.
func (kernels attentionKernels) launch(w *gpu.Work, k compute.AttentionGrad, heads int, means device.Buffer) {
	args, blocks, factors := attentionLaunch{}, 0, k.Q.Buffer.DType()
	if slices.ContainsFunc([]compute.Heads{k.K, k.V, k.DY}, func(h compute.Heads) bool { return h.Buffer.Size() > 0 && h.Buffer.DType() != factors }) {
		factors = device.Float32
	}
	for _, b := range k.Batches() {
		if positions := b.Past + b.Seq; max(positions, b.Q.Buffer.Len()/max(b.Batch*b.Seq, 1)) >= 1<<30 {
			w.Must(fmt.Errorf("%d positions of %d heads of %d values are too many for a GPU", positions, b.Heads, b.Dim))
		}
		args.Batches = append(args.Batches, attentionBatch{b, means, blocks})
		blocks += b.Batch * heads * ceilDiv(b.Seq, tileSide) * ceilDiv(b.Dim, tileSide)
		means = means.Slice(min(b.LogSums.Len(), means.Len()), means.Len())
	}
	kernels[factors].Launch(w, blocks, tileThreads, args)
}
