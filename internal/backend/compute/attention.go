package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// Attention sets Y to dropout(softmax(Scale * Q Kᵀ)) V for each head. LogSums, float32 [Batch,Heads,Seq],
// receives the logarithm of each softmax's denominator, from which the gradient rebuilds the weights.
type Attention struct {
	Y, Q, K, V Heads
	LogSums    device.Buffer
	AttentionPlan
}

// Run implements driver.Kernel.
func (k Attention) Run() {
	checkLen(k.Batch*k.Heads*k.Seq, k.LogSums)
	eachBlock(cut{k.Batch, 1}, cut{k.Heads, 1}, k.sections(), func(w *workspace, sample, heads, section span) {
		k.section(w, head{sample.lo, heads.lo}, section)
	})
}

// section computes the results of some queries. It meets the keys a block at a time, so each query's weights
// are relative to its greatest score so far, and what it has summed is scaled down whenever that rises.
func (k Attention) section(w *workspace, h head, section span) {
	y, sums, shifts := w.newProduct(section.len(), k.Dim, nil), w.zeros(section.len()), w.floats.take(section.len())
	shifts[0] = -math.MaxFloat32
	replicate(shifts, 1)
	mask := w.floats.take(keyBlock)
	for keys := range w.blocks(k.visible(span{0, k.Seq}, section.hi), keyBlock) {
		keysT, values := k.packKeys(w, k.load(w, k.K, k.kvHead(h), keys)), k.load(w, k.V, k.kvHead(h), keys)
		for queries := range w.blocks(k.watching(section, keys), queryBlock) {
			weights := w.times(k.load(w, k.Q, h, queries), keysT, k.visible(keys, queries.hi).len())
			for position := queries.lo; position < queries.hi; position++ {
				i, row, n := position-section.lo, weights.row(position-queries.lo), k.visible(keys, position+1).len()
				clear(row[n:])
				row = row[:n]
				if shift := cpu.Greatest(row); shift > shifts[i] {
					if sums[i] != 0 {
						fade := float32(math.Exp(float64(shifts[i] - shift)))
						cpu.Scale(y.row(i), y.row(i), fade)
						sums[i] *= fade
					}
					shifts[i] = shift
				}
				sums[i] += cpu.Exp(row, row, shifts[i], 1)
				if k.Dropout > 0 {
					k.drawMask(mask[:n], k.query(h, position), keys.lo)
					cpu.Mul(row, row, mask[:n])
				}
			}
			w.multiply(y.part(queries.lo-section.lo, queries.len()), w.result(weights), firstRows(values, weights.cols))
		}
	}
	logSums := floats(k.LogSums)[k.query(h, section.lo):]
	for i, sum := range sums {
		cpu.Scale(y.row(i), y.row(i), 1/sum)
		logSums[i] = float32(float64(shifts[i]) + math.Log(float64(sum)))
	}
	k.store(w, k.Y, h, section, y)
}
