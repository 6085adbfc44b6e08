package compute

import (
	"math"
	"slices"
	"testing"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// An attention is the two launches of a layer of attention.
type attention struct {
	forward  Attention
	backward AttentionGrad
}

func (s source) attention(dtype func() device.DType, p AttentionPlan) attention {
	p.Scale, p.Draws = float32(1/math.Sqrt(float64(p.Dim))), random.New(1, "test")
	given := func(heads int) Heads { return Heads{Buffer: s.normal(dtype(), p.Batch*p.Seq*heads*p.Dim)} }
	wanted := func(t device.DType, like Heads) Heads { return Heads{Buffer: unwritten(t, like.Buffer.Len())} }
	q, k, v := given(p.Heads), given(p.KVHeads), given(p.KVHeads)
	y, logSums := wanted(device.Float32, q), unwritten(device.Float32, p.Batch*p.Heads*p.Seq)
	return attention{
		Attention{y, q, k, v, logSums, p, nil},
		AttentionGrad{wanted(dtype(), q), wanted(dtype(), k), wanted(dtype(), v), given(p.Heads), y, q, k, v, logSums, p, nil},
	}
}

func (a attention) run() []byte {
	a.forward.Run()
	a.backward.Run()
	return bitsOf(a.forward.Y.Buffer, a.backward.DQ.Buffer, a.backward.DK.Buffer, a.backward.DV.Buffer)
}

// exactAttention follows the definition, a query at a time.
func exactAttention(g AttentionGrad) (y, dq, dk, dv []exact) {
	q, k, v, dy := float64s(g.Q.Buffer), float64s(g.K.Buffer), float64s(g.V.Buffer), float64s(g.DY.Buffer)
	y, dq, dk, dv = make([]exact, len(q)), make([]exact, len(q)), make([]exact, len(k)), make([]exact, len(k))
	dot := func(a, b []float64) (sum exact) {
		for i := range g.Dim {
			sum.add(a[i] * b[i])
		}
		return sum
	}
	for row := range g.Batch * g.Seq * g.Heads {
		h, position, at := head{row / g.Heads / g.Seq, row % g.Heads}, row/g.Heads%g.Seq, row*g.Dim
		n := g.Seq
		if g.Causal {
			n = position + 1
		}
		key := func(j int) int { return ((h.sample*g.Seq+j)*g.KVHeads + h.index*g.KVHeads/g.Heads) * g.Dim }
		weights, grads, mask := make([]float64, n), make([]exact, n), make([]float32, n)
		g.drawMask(mask, g.query(h, position), 0)
		var sum float64
		for j := range n {
			weights[j], grads[j] = math.Exp(dot(q[at:], k[key(j):]).value*float64(g.Scale)), dot(dy[at:], v[key(j):])
			sum += weights[j]
		}
		var mean exact
		for j := range n {
			weights[j] /= sum
			mean.value += weights[j] * float64(mask[j]) * grads[j].value
			mean.scale += weights[j] * float64(mask[j]) * grads[j].scale
		}
		for j, weight := range weights {
			kept, share, other := float64(mask[j]), weight*float64(g.Scale), key(j)
			dscore := exact{share * (kept*grads[j].value - mean.value), share * (kept*grads[j].scale + mean.scale)}
			for i := range g.Dim {
				y[at+i].add(weight * kept * v[other+i])
				dv[other+i].add(weight * kept * dy[at+i])
				dq[at+i].addProduct(dscore, k[other+i])
				dk[other+i].addProduct(dscore, q[at+i])
			}
		}
	}
	return y, dq, dk, dv
}

func TestAttentionMatchesFloat64(t *testing.T) {
	s := newSource()
	plans := []AttentionPlan{
		{Batch: 0, Seq: 3, Heads: 1, KVHeads: 1, Dim: 2},
		{Batch: 2, Seq: 0, Heads: 1, KVHeads: 1, Dim: 2},
		{Batch: 1, Seq: 1, Heads: 1, KVHeads: 1, Dim: 1},
		{Batch: 2, Seq: 2*queryBlock + 1, Heads: 4, KVHeads: 2, Dim: 16},
		{Batch: 1, Seq: 2*keyBlock + 5, Heads: 1, KVHeads: 1, Dim: 3},
		{Batch: 1, Seq: keyBlock + queryBlock + 3, Heads: 2, KVHeads: 1, Dim: 129},
	}
	require.Equal(t, 2, plans[len(plans)-1].sections().count())
	for range 10 {
		kvHeads := 1 + s.IntN(3)
		plans = append(plans, AttentionPlan{
			Batch: 1 + s.IntN(2), Seq: 1 + s.IntN(60), Heads: kvHeads * (1 + s.IntN(3)), KVHeads: kvHeads, Dim: 1 + s.IntN(20),
		})
	}
	for _, p := range plans {
		for variant := range 4 {
			p.Causal, p.Dropout = variant&1 != 0, float32(variant/2)*0.3
			a := s.attention(s.dtype, p)
			a.run()
			y, dq, dk, dv := exactAttention(a.backward)
			requireNear(t, y, a.forward.Y.Buffer, "Y", p)
			requireNear(t, dq, a.backward.DQ.Buffer, "DQ", p)
			requireNear(t, dk, a.backward.DK.Buffer, "DK", p)
			requireNear(t, dv, a.backward.DV.Buffer, "DV", p)
		}
	}
}

func TestAttentionBitsDoNotDependOnThreads(t *testing.T) {
	p := AttentionPlan{Batch: 2, Seq: keyBlock + 9, Heads: 4, KVHeads: 2, Dim: 129, Causal: true, Dropout: 0.1}
	requireSameOnAnyThreads(t, newSource().attention(single, p).run)
}

// Scores that rise by 1000 from one key to the next overflow any exponential that is not shifted, in every block.
func TestAttentionToScoresFarApart(t *testing.T) {
	const seq = 2*keyBlock + 1
	a := newSource().attention(single, AttentionPlan{Batch: 1, Seq: seq, Heads: 1, KVHeads: 1, Dim: 1, Causal: true})
	for i := range seq {
		floats(a.forward.Q.Buffer)[i], floats(a.forward.K.Buffer)[i] = 1000, float32(i-keyBlock)
	}
	a.run()
	assert.Equal(t, floats(a.forward.V.Buffer), floats(a.forward.Y.Buffer), "each query attends to its own key alone")
	assert.Equal(t, floats(a.backward.DY.Buffer), floats(a.backward.DV.Buffer))
	assert.Equal(t, make([]float32, seq), floats(a.backward.DQ.Buffer))
}

func TestDropoutDropsItsShareOfEachQuery(t *testing.T) {
	const keys = 10_000
	p := AttentionPlan{Dropout: 0.2, Draws: random.New(1, "test")}
	first, second := make([]float32, keys), make([]float32, keys)
	p.drawMask(first, 0, 0)
	p.drawMask(second, 1, 0)
	assert.NotEqual(t, first, second)
	assert.Equal(t, []float32{0, 1.25}, slices.Compact(slices.Sorted(slices.Values(first))))
	slices.Sort(first)
	assert.InDelta(t, 0.2*keys, slices.Index(first, 1.25), 160) // four standard deviations
}

func TestAttentionsScratchDoesNotGrowWithTheSequence(t *testing.T) {
	for _, dim := range []int{64, 128} {
		p := AttentionPlan{Batch: 1, Heads: 1, KVHeads: 1, Dim: dim, Causal: true}
		p.Seq = 3 * p.sections().size
		a := newSource().attention(func() device.DType { return device.BFloat16 }, p)
		const limit = 512 << 10 // values: 2 MiB
		w := &workspace{floats: arena[float32]{memory: make([]float32, limit)}}
		a.forward.section(w, head{}, p.sections().piece(1))
		w.rewind(checkpoint{})
		a.backward.section(w, head{}, p.sections().piece(1))
		assert.Equal(t, limit, len(w.floats.memory), "the arena had to grow for heads of %d", dim)
	}
}
