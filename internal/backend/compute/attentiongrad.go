package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// AttentionGrad sets DQ, DK and DV, whichever are present, to the gradients of an Attention.
type AttentionGrad struct {
	DQ, DK, DV, DY, Y, Q, K, V Heads
	LogSums                    device.Buffer
	AttentionPlan
}

// Run implements driver.Kernel.
//
// A thread owns all three gradients of one section of the sequence, for the heads that share their keys. So
// no sum is shared between threads, or rounded on its way. The price is that the weights between two
// different sections are rebuilt twice: by the owner of the queries, and by the owner of the keys.
func (k AttentionGrad) Run() {
	checkLen(k.Batch*k.Heads*k.Seq, k.LogSums)
	eachBlock(cut{k.Batch, 1}, cut{k.KVHeads, 1}, k.sections(), func(w *workspace, sample, kvHeads, section span) {
		k.section(w, head{sample.lo, kvHeads.lo}, section)
	})
}

func (k AttentionGrad) section(w *workspace, kvHead head, section span) {
	g := sectionGrad{AttentionGrad: &k, w: w, section: section, mask: w.floats.take(keyBlock)}
	g.dk, g.dv = w.newProduct(section.len(), k.Dim, nil), w.newProduct(section.len(), k.Dim, nil)
	for heads := range w.blocks(span{kvHead.index * k.group(), (kvHead.index + 1) * k.group()}, 1) {
		g.head, g.dq = head{kvHead.sample, heads.lo}, w.newProduct(section.len(), k.Dim, nil)
		for keys := range w.blocks(k.visible(span{0, k.Seq}, section.hi), keyBlock) {
			g.addKeys(keys)
		}
		cpu.Scale(g.dq.sums, g.dq.sums, k.Scale)
		k.store(w, k.DQ, g.head, section, g.dq)
	}
	cpu.Scale(g.dk.sums, g.dk.sums, k.Scale)
	k.store(w, k.DK, kvHead, section, g.dk)
	k.store(w, k.DV, kvHead, section, g.dv)
}

// A sectionGrad is the gradients that one thread is summing.
type sectionGrad struct {
	*AttentionGrad
	w          *workspace
	section    span
	head       head // of the queries
	dq, dk, dv product
	mask       []float32
}

func (g *sectionGrad) owns(block span) bool {
	return block.lo >= g.section.lo && block.lo < g.section.hi
}

// addKeys adds what flows to the section through the scores of a block of keys.
func (g *sectionGrad) addKeys(keys span) {
	w, among := g.w, g.section
	if g.owns(keys) {
		among = span{0, g.Seq}
	}
	k := g.load(w, g.K, g.kvHead(g.head), keys)
	keysT, valuesT := g.packKeys(w, k), w.pack(g.load(w, g.V, g.kvHead(g.head), keys).T())
	for queries := range w.blocks(g.watching(among, keys), queryBlock) {
		seen := g.visible(keys, queries.hi).len()
		q, dy := g.load(w, g.Q, g.head, queries), g.load(w, g.DY, g.head, queries)
		weights, grads := w.times(q, keysT, seen), w.times(dy, valuesT, seen)
		y := g.load(w, g.Y, g.head, queries)
		for i := range queries.len() {
			g.throughSoftmax(weights.row(i), grads.row(i), queries.lo+i, keys, cpu.Dot(rowOf(dy, i), rowOf(y, i)))
		}
		dscores := w.result(grads)
		if g.owns(queries) && g.DQ.Buffer.Size() > 0 {
			w.multiply(g.dq.part(queries.lo-g.section.lo, queries.len()), dscores, firstRows(k, seen))
		}
		if g.owns(keys) && g.DK.Buffer.Size() > 0 {
			w.multiply(g.dk.part(keys.lo-g.section.lo, seen), dscores.T(), q)
		}
		if g.owns(keys) && g.DV.Buffer.Size() > 0 {
			w.multiply(g.dv.part(keys.lo-g.section.lo, seen), w.result(weights).T(), dy)
		}
	}
}

// throughSoftmax turns one query's scores into its weights, and the weights' gradients into the scores'.
// Mean is the gradients' weighted mean over all keys, which is the dot product of the result and its gradient.
func (g *sectionGrad) throughSoftmax(row, grad []float32, position int, keys span, mean float32) {
	n, query := g.visible(keys, position+1).len(), g.query(g.head, position)
	clear(row[n:])
	clear(grad[n:])
	row, grad, mask := row[:n], grad[:n], g.mask[:n]
	cpu.Exp(row, row, floats(g.LogSums)[query], 1)
	if g.Dropout == 0 {
		cpu.SoftmaxGrad(grad, row, mean)
		return
	}
	g.drawMask(mask, query, keys.lo)
	cpu.Mul(grad, grad, mask)
	cpu.SoftmaxGrad(grad, row, mean)
	cpu.Mul(row, row, mask)
}
