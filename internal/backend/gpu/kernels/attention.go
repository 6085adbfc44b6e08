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
type attentionLaunch struct {
	Batches []attentionBatch
	Factors int // the type of those of the products
}

// An attentionBatch is sequences of one length, and has the launch's blocks from FirstBlock on.
type attentionBatch struct {
	compute.AttentionGrad
	Means      device.Buffer // laid out as LogSums: the mean of the gradients of each query's weights, by those weights
	FirstBlock int
}

var (
	attendKernel     = gpu.DefineFor[attentionLaunch](attentionSource, "attend", tileThreads)
	queryGradsKernel = gpu.DefineFor[attentionLaunch](attentionSource, "queryGrads", tileThreads)
	keyGradsKernel   = gpu.DefineFor[attentionLaunch](attentionSource, "keyGrads", tileThreads)
)

func attention(w *gpu.Work, k compute.Attention) {
	operands := compute.AttentionGrad{Y: k.Y, Q: k.Q, K: k.K, V: k.V, LogSums: k.LogSums, AttentionPlan: k.AttentionPlan, Lengths: k.Lengths}
	launchAttention(w, attendKernel, operands, k.Heads, device.Buffer{})
}

// attentionGrad rebuilds the weights twice, for the queries and for the keys, so that no sum is shared between blocks.
func attentionGrad(w *gpu.Work, k compute.AttentionGrad) {
	means := w.Scratch(device.Float32, k.LogSums.Len())
	launchAttention(w, queryGradsKernel, k, k.Heads, means)
	if k.DK.Buffer.Size()+k.DV.Buffer.Size() > 0 {
		launchAttention(w, keyGradsKernel, k, k.KVHeads, means)
	}
}

// launchAttention queues a block for each tile of positions and dimensions, in so many heads of every sequence.
func launchAttention(w *gpu.Work, kernel gpu.Kernel[attentionLaunch], k compute.AttentionGrad, heads int, means device.Buffer) {
	args, blocks := attentionLaunch{Factors: int(k.Q.Buffer.DType())}, 0
	if slices.ContainsFunc([]compute.Heads{k.K, k.V, k.DY}, func(h compute.Heads) bool {
		return h.Buffer.Size() > 0 && h.Buffer.DType() != k.Q.Buffer.DType()
	}) {
		args.Factors = int(device.Float32)
	}
	for _, b := range k.Batches() {
		if positions := b.Past + b.Seq; max(positions, b.Q.Buffer.Len()/max(b.Batch*b.Seq, 1)) >= 1<<30 {
			w.Must(fmt.Errorf("%d positions of %d heads of %d values are too many for a GPU", positions, b.Heads, b.Dim))
		}
		args.Batches = append(args.Batches, attentionBatch{b, means, blocks})
		blocks += b.Batch * heads * ceilDiv(b.Seq, tileSide) * ceilDiv(b.Dim, tileSide)
		means = means.Slice(min(b.LogSums.Len(), means.Len()), means.Len())
	}
	kernel.Launch(w, blocks, tileThreads, args)
}
