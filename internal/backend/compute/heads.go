package compute

import (
	"iter"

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
	Causal                          bool
	Scale                           float32 // of the scores
	Dropout                         float32 // the chance that a weight is dropped
	Draws                           random.Stream
}

// Scores exist for a block of queries and a block of keys at a time. Few queries waste little above the
// diagonal, and many keys make long rows for the softmax. Both are whole tiles of a product either way round.
const (
	queryBlock = 48
	keyBlock   = 6 * queryBlock
)

// sections cuts the sequence into the pieces whose results a thread sums at once: about 300 kB for each result.
func (p AttentionPlan) sections() cut { return cut{p.Seq, keyBlock * max(256/p.Dim, 1)} }

// blocks yields the pieces of s, and takes back what the loop's body borrowed from w.
func (w *workspace) blocks(s span, size int) iter.Seq[span] {
	return func(yield func(span) bool) {
		for piece := range w.pieces(cut{s.len(), size}) {
			if !yield(span{s.lo + piece.lo, s.lo + piece.hi}) {
				return
			}
		}
	}
}

// visible returns those of keys that the queries before end can see.
func (p AttentionPlan) visible(keys span, end int) span {
	if p.Causal {
		keys.hi = max(keys.lo, min(keys.hi, end))
	}
	return keys
}

// watching returns those of queries that can see some of keys.
func (p AttentionPlan) watching(queries, keys span) span {
	if p.Causal {
		queries.lo = min(max(queries.lo, keys.lo), queries.hi)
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
