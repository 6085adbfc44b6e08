package kernels

import (
	"iter"
	"math/bits"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/gpu"
)

// A tile is the scores between a section of the queries and a section of the keys, for a bundle of heads: one query
// head of each of some key heads. All that is computed of it is float32.
type tile struct {
	compute.AttentionPlan
	Bundle        stretch // of key heads, numbered across the batch
	Member        int     // which of the query heads that share each
	Queries, Keys stretch
}

type stretch struct{ First, Len int }

// stretches cuts n things into runs of at most some length.
func stretches(n, most int) iter.Seq[stretch] {
	return func(yield func(stretch) bool) {
		for first := 0; first < n; first += most {
			if !yield(stretch{first, min(most, n-first)}) {
				return
			}
		}
	}
}

// A softmax so far is each query's greatest score, and its sums relative to that: of weights, and of weighted values.
type softmaxSoFar struct {
	Of                      tile
	Lanes                   int
	Scores, Shifts, Sums, Y device.Buffer
	LogSums                 device.Buffer
}

type scoreGrads struct {
	Of                            tile
	Lanes                         int
	Scores, Grads, Y, DY, LogSums device.Buffer
}

var (
	weighKernel      = gpu.Define[softmaxSoFar](attentionSource, "weigh")
	normaliseKernel  = gpu.Define[softmaxSoFar](attentionSource, "normalise")
	scoreGradsKernel = gpu.Define[scoreGrads](attentionSource, "throughSoftmax")
)

// eachSection calls body with each tile on the diagonal, and with all the sections of the keys.
func eachSection[K any](w *gpu.Work, k K, p compute.AttentionPlan, body func(*gpu.Work, K, tile, iter.Seq[stretch])) {
	const longestSection, largestBundle = 2048, 1<<16 - 1
	if p.Seq == 0 {
		return
	}
	// The gradient needs most: two matrices of scores, and eight of heads.
	headBytes := func(n int) int { return (2*n*n + 8*n*p.Dim) * device.Float32.Size() }
	n := p.Past + p.Seq
	for n > longestSection || n > 1 && headBytes(n) > pieceBytes {
		n = halve(n)
	}
	sections := stretches(p.Past+p.Seq, n)
	for bundle := range stretches(p.Batch*p.KVHeads, min(max(pieceBytes/headBytes(n), 1), largestBundle)) {
		for section := range stretches(p.Seq, n) {
			w.Scoped(func() { body(w, k, tile{AttentionPlan: p, Bundle: bundle, Queries: section, Keys: section}, sections) })
		}
	}
}

// attend computes the results of a tile's queries, for each of the heads that share its keys.
func attend(w *gpu.Work, k compute.Attention, t tile, sections iter.Seq[stretch]) {
	for t.Member = range t.Heads / t.KVHeads {
		w.Scoped(func() { attendMember(w, k, t, sections) })
	}
}

func attendMember(w *gpu.Work, k compute.Attention, t tile, sections iter.Seq[stretch]) {
	q, y := t.load(w, t.byQuery(k.Q)), t.blank(w, t.Queries.Len, t.Dim)
	s := softmaxSoFar{Shifts: w.Scratch(device.Float32, t.rows()), Sums: w.Scratch(device.Float32, t.rows()), Y: y.Data, LogSums: k.LogSums}
	for t.Keys = range sections {
		if t.hidden() {
			break
		}
		w.Scoped(func() {
			scores := t.scores(w, q, t.load(w, t.byKey(k.K)))
			s.Of, s.Lanes, s.Scores = t, t.lanes(), scores.Data
			weighKernel.Launch(w, t.blocks(), gpu.Threads, s)
			w.Multiply(y, scores, t.load(w, t.byKey(k.V)), t.Keys.First > 0)
		})
	}
	normaliseKernel.Each(w, y.Data.Len(), s)
	t.byQuery(k.Y).store(w, y.Data, device.Buffer{})
}

// attendBackward computes all three gradients of the section that a diagonal tile has, so that no sum is rounded on its
// way. As on the CPU, the price is that the tiles off the diagonal are rebuilt twice.
func attendBackward(w *gpu.Work, k compute.AttentionGrad, own tile, sections iter.Seq[stretch]) {
	sum := func(of compute.Heads) (d gpu.Dense) {
		if of.Buffer.Size() > 0 {
			d = own.blank(w, own.Keys.Len, own.Dim)
		}
		return d
	}
	dq, dk, dv := sum(k.DQ), sum(k.DK), sum(k.DV)
	w.Clear(dk.Data)
	w.Clear(dv.Data)
	for own.Member = range own.Heads / own.KVHeads {
		w.Clear(dq.Data)
		for other := range sections {
			if other == own.Keys {
				own.addGrads(w, k, dq, dk, dv)
				continue
			}
			across, down := own, own
			across.Keys, down.Queries = other, other
			across.addGrads(w, k, dq, gpu.Dense{}, gpu.Dense{})
			down.addGrads(w, k, gpu.Dense{}, dk, dv)
		}
		own.byQuery(k.DQ).store(w, dq.Data, device.Buffer{})
	}
	own.byKey(k.DK).store(w, dk.Data, device.Buffer{})
	own.byKey(k.DV).store(w, dv.Data, device.Buffer{})
}

// addGrads adds what flows through the tile to those gradients that are present.
func (t tile) addGrads(w *gpu.Work, k compute.AttentionGrad, dq, dk, dv gpu.Dense) {
	if t.hidden() || dq.Rows+dk.Rows+dv.Rows == 0 {
		return
	}
	w.Scoped(func() {
		q, keys, dy := t.load(w, t.byQuery(k.Q)), t.load(w, t.byKey(k.K)), t.load(w, t.byQuery(k.DY))
		weights, grads := t.scores(w, q, keys), t.scores(w, dy, t.load(w, t.byKey(k.V)))
		y := t.load(w, t.byQuery(k.Y))
		scoreGradsKernel.Launch(w, t.blocks(), gpu.Threads, scoreGrads{t, t.lanes(), weights.Data, grads.Data, y.Data, dy.Data, k.LogSums})
		w.Multiply(dq, grads, keys, true)
		w.Multiply(dk, grads.T(), q, true)
		w.Multiply(dv, weights.T(), dy, true)
	})
}

func (t tile) hidden() bool { return t.Causal && t.Keys.First >= t.Past+t.Queries.First+t.Queries.Len }
func (t tile) rows() int    { return t.Bundle.Len * t.Queries.Len }

// lanes is how many threads share a row of scores: a power of 2, and a warp if the row is long.
func (t tile) lanes() int { return min(1<<bits.Len(uint(t.Keys.Len-1)/8), 32) }

func (t tile) blocks() int { return ceilDiv(t.rows()*t.lanes(), gpu.Threads) }

// byQuery views an operand that has a row for each of the tile's queries, and byKey one that has a row for each key.
func (t tile) byQuery(h compute.Heads) matrix {
	return t.view(h.Buffer, h.First+t.Member, t.Heads/t.KVHeads, t.Queries)
}

func (t tile) byKey(h compute.Heads) matrix {
	t.Seq += t.Past
	return t.view(h.Buffer, h.First, 1, t.Keys)
}

func (t tile) view(b device.Buffer, firstHead, headsApart int, positions stretch) matrix {
	pitch := b.Len() / (t.Batch * t.Seq)
	rows := newSide(evenly(t.Batch, t.Seq*pitch), evenly(t.KVHeads, headsApart*t.Dim), evenly(positions.Len, pitch))
	m := newMatrix(b, rows.part(t.Bundle.First*positions.Len, t.Bundle.Len*positions.Len), flatSide(t.Dim, 1))
	m.Origin.At = positions.First*pitch + firstHead*t.Dim
	return m
}

// load returns a matrix for each head of a view.
func (t tile) load(w *gpu.Work, m matrix) gpu.Dense {
	d := m.load(w, device.Float32)
	d.Rows /= t.Bundle.Len
	return d
}

func (t tile) blank(w *gpu.Work, rows, cols int) gpu.Dense {
	return gpu.Dense{Data: w.Scratch(device.Float32, t.Bundle.Len*rows*cols), Rows: rows, Cols: cols}
}

// scores returns the dot products of each head's queries and keys, unscaled.
func (t tile) scores(w *gpu.Work, queries, keys gpu.Dense) gpu.Dense {
	scores := t.blank(w, queries.Rows, keys.Rows)
	w.Multiply(scores, queries, keys.T(), false)
	return scores
}
