package compute

import (
	"math"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// Heads is an operand of attention: the heads from First on, in a Buffer laid out as [batch, seq, heads, dim].
// So queries, keys and values can lie side by side in one buffer.
type Heads struct {
	Buffer device.Buffer
	First  int
}

// AttentionPlan describes attention apart from its operands. Each of KVHeads serves Heads/KVHeads consecutive
// heads of queries. Only Batch and Seq may be zero.
type AttentionPlan struct {
	Batch, Seq, Heads, KVHeads, Dim int
	// Past is the number of keys and values that come before those of the first query. The gradient takes none.
	Past    int
	Causal  bool
	Scale   float32 // of the scores
	Dropout float32 // the chance that a weight is dropped
	Draws   random.Stream
}

// Scores exist for a block of queries and a block of keys at a time. Few queries waste little above the
// diagonal, and many keys make long rows for the softmax. Both are whole tiles of a product either way round.
const (
	queryBlock = 48
	keyBlock   = 6 * queryBlock
)

// sections cuts the sequence into the pieces whose results a thread sums at once: about 300 kB for each result.
func (p AttentionPlan) sections() cut { return cut{p.Seq, keyBlock * max(256/p.Dim, 1)} }

// visible returns those of keys that the queries before end can see.
func (p AttentionPlan) visible(keys span, end int) span {
	if p.Causal {
		keys.hi = max(keys.lo, min(keys.hi, p.Past+end))
	}
	return keys
}

// watching returns those of queries that can see some of keys.
func (p AttentionPlan) watching(queries, keys span) span {
	if p.Causal {
		queries.lo = min(max(queries.lo, keys.lo-p.Past), queries.hi)
	}
	return queries
}

// A head is one head of one sample.
type head struct{ sample, index int }

func (p AttentionPlan) group() int         { return p.Heads / p.KVHeads }
func (p AttentionPlan) kvHead(h head) head { return head{h.sample, h.index / p.group()} }

// query numbers the queries in the order [Batch, Heads, Seq].
func (p AttentionPlan) query(h head, position int) int {
	return (h.sample*p.Heads+h.index)*p.Seq + position
}

// ofKeys returns the plan by which keys and values are located.
func (p AttentionPlan) ofKeys() AttentionPlan {
	p.Seq += p.Past
	return p
}

// locate returns where some positions of a head lie in an operand.
func (p AttentionPlan) locate(in Heads, h head, positions span) (grid, box) {
	g := newGrid(in.Buffer, p.Batch, p.Seq, in.Buffer.Len()/(p.Batch*p.Seq*p.Dim), p.Dim)
	return g, box{span{h.sample, h.sample + 1}, positions, span{in.First + h.index, in.First + h.index + 1}, span{0, p.Dim}}
}

// load lends a compact copy of some positions of a head, with a row for each.
func (p AttentionPlan) load(w *workspace, from Heads, h head, positions span) cpu.Matrix {
	return w.planes(w.stage(p.locate(from, h, positions)))
}

// store writes some positions of a head, unless the operand is absent.
func (p AttentionPlan) store(w *workspace, to Heads, h head, positions span, values product) {
	if to.Buffer.Size() == 0 {
		return
	}
	defer w.rewind(w.checkpoint())
	g, b := p.locate(to, h, positions)
	out := w.open(g, b)
	cpu.Copy(w.planes(out), w.result(values))
	g.flush(out)
}

// packKeys lends keys as the right operand of the product that gives scores, with the scores' scale.
func (p AttentionPlan) packKeys(w *workspace, keys cpu.Matrix) []float32 {
	packed := w.pack(keys.T())
	cpu.Scale(packed, packed, p.Scale)
	return packed
}

// drawMask sets mask to what dropout multiplies a query's weights by, from those of the key first on.
func (p AttentionPlan) drawMask(mask []float32, query, first int) {
	p.Draws.Split(uint64(query)).Uniform(mask, first, 0, 1)
	kept := 1 / (1 - p.Dropout)
	for i, draw := range mask {
		mask[i] = cpu.Choose(draw < p.Dropout, 0, kept)
	}
}

// rowOf returns a row of a matrix whose columns are adjacent.
func rowOf(m cpu.Matrix, i int) []float32 { return m.Data[m.Rows[i]:][:len(m.Cols)] }

func firstRows(m cpu.Matrix, n int) cpu.Matrix {
	m.Rows = m.Rows[:n]
	return m
}

// Attention sets Y to dropout(softmax(Scale * Q Kᵀ)) V for each head. LogSums, float32 [Batch,Heads,Seq],
// receives the logarithm of each softmax's denominator, from which the gradient rebuilds the weights.
type Attention struct {
	Y, Q, K, V Heads
	LogSums    device.Buffer
	AttentionPlan
	// Lengths, unless it is nil, cuts a Batch of one into sequences that each attend only to themselves.
	Lengths []int
}

// Run implements driver.Kernel.
func (k Attention) Run() {
	checkLen(k.Batch*k.Heads*k.Seq, k.LogSums)
	eachSection(k.Batches(), k.Heads, Attention.section)
}

// section computes the results of some queries. It meets the keys a block at a time, so each query's weights
// are relative to its greatest score so far, and what it has summed is scaled down whenever that rises.
func (k Attention) section(w *workspace, h head, section span) {
	y, sums, shifts := w.newProduct(section.len(), k.Dim, nil), w.zeros(section.len()), w.floats.take(section.len())
	shifts[0] = -math.MaxFloat32
	replicate(shifts, 1)
	mask := w.floats.take(keyBlock)
	for keys := range w.blocks(k.visible(span{0, k.Past + k.Seq}, section.hi), keyBlock) {
		keysT, values := k.packKeys(w, k.ofKeys().load(w, k.K, k.kvHead(h), keys)), k.ofKeys().load(w, k.V, k.kvHead(h), keys)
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

// AttentionGrad sets DQ, DK and DV, whichever are present, to the gradients of an Attention.
type AttentionGrad struct {
	DQ, DK, DV, DY, Y, Q, K, V Heads
	LogSums                    device.Buffer
	AttentionPlan
	Lengths []int
}

// Run implements driver.Kernel.
//
// A thread owns all three gradients of one section of the sequence, for the heads that share their keys. So
// no sum is shared between threads, or rounded on its way. The price is that the weights between two
// different sections are rebuilt twice: by the owner of the queries, and by the owner of the keys.
func (k AttentionGrad) Run() {
	checkLen(k.Batch*k.Heads*k.Seq, k.LogSums)
	eachSection(k.Batches(), k.KVHeads, AttentionGrad.section)
}

func (k AttentionGrad) section(w *workspace, kvHead head, section span) {
	g := sectionGrad{AttentionGrad: &k, w: w, section: section, mask: w.floats.take(keyBlock)}
	g.dk, g.dv = w.newProduct(section.len(), k.Dim, nil), w.newProduct(section.len(), k.Dim, nil)
	for index := range w.indices(kvHead.index*k.group(), (kvHead.index+1)*k.group()) {
		g.head, g.dq = head{kvHead.sample, index}, w.newProduct(section.len(), k.Dim, nil)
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
