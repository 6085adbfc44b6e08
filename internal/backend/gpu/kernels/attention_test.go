package kernels_test

import (
	"cmp"
	"fmt"
	"math"
	"testing"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/internal/backend/random"
)

// attend runs attention on queries, keys and values that lie side by side, and each gradient alone and with the others.
func (r *rig) attend(p compute.AttentionPlan, t device.DType, lengths ...int) {
	split := func(b device.Buffer) (q, k, v compute.Heads) {
		return compute.Heads{Buffer: b}, compute.Heads{Buffer: b, First: p.Heads}, compute.Heads{Buffer: b, First: p.Heads + p.KVHeads}
	}
	head := p.Batch * p.Seq * p.Dim
	blank := func(t device.DType, heads int) compute.Heads { return compute.Heads{Buffer: r.blank(t, heads*head)} }
	q, k, v := split(r.normal(t, (p.Heads+2*p.KVHeads)*head))
	// The gradients get a result in float32, lest the two devices round it apart.
	y, logSums := blank(device.Float32, p.Heads), r.blank(device.Float32, p.Batch*p.Heads*p.Seq)
	r.launch(compute.Attention{Y: blank(t, p.Heads), Q: q, K: k, V: v, LogSums: logSums, AttentionPlan: p, Lengths: lengths})
	r.launch(compute.Attention{Y: y, Q: q, K: k, V: v, LogSums: logSums, AttentionPlan: p, Lengths: lengths})

	none := compute.AttentionGrad{DY: compute.Heads{Buffer: r.normal(t, p.Heads*head)}, Y: y, Q: q, K: k, V: v, LogSums: logSums, AttentionPlan: p, Lengths: lengths}
	grads := [...]compute.AttentionGrad{none, none, none, none}
	grads[0].DQ, grads[1].DK, grads[2].DV = blank(t, p.Heads), blank(t, p.KVHeads), blank(t, p.KVHeads)
	grads[3].DQ, grads[3].DK, grads[3].DV = split(blank(t, p.Heads+2*p.KVHeads).Buffer)
	for _, grad := range grads {
		r.launch(grad)
	}
}

// In 16 bits a GPU rounds the weights and the scores' gradients, which the CPU does not: so it is allowed one more rounding.
var attentionTolerance = map[device.DType]float64{device.Float32: 1e-5, device.BFloat16: 0x1p-7, device.Float16: 0x1p-10}

func TestAttention(t *testing.T) {
	for i, p := range []compute.AttentionPlan{
		{Batch: 0, Seq: 3, Heads: 2, KVHeads: 1, Dim: 4},
		{Batch: 2, Seq: 0, Heads: 2, KVHeads: 1, Dim: 4},
		{Batch: 2, Seq: 1, Heads: 2, KVHeads: 2, Dim: 1},
		{Batch: 5, Seq: 6, Heads: 6, KVHeads: 3, Dim: 5},
		{Batch: 2, Seq: 37, Heads: 4, KVHeads: 2, Dim: 8},
		{Batch: 1, Seq: 41, Heads: 3, KVHeads: 1, Dim: 3},
		{Batch: 1, Seq: 130, Heads: 1, KVHeads: 1, Dim: 2},
		{Batch: 1, Seq: 70, Heads: 2, KVHeads: 1, Dim: 64, Scale: 0.125}, // Wide heads have the usual scale, 1/sqrt(Dim).
		{Batch: 1, Seq: 65, Heads: 1, KVHeads: 1, Dim: 136, Scale: 0.086},
	} {
		for variant := range 4 {
			p.Causal, p.Dropout, p.Scale, p.Draws = variant%2 == 1, float32(variant/2)*0.3, cmp.Or(p.Scale, 0.4), random.New(1, "dropout")
			t.Run(fmt.Sprint(p), func(t *testing.T) {
				dtype := floatTypes[(i+variant)%3]
				compare(t, attentionTolerance[dtype], func(r *rig) {
					r.skew = i % 2
					r.attend(p, dtype)
				})
			})
		}
	}
}

func TestAttentionToScoresThatWouldOverflow(t *testing.T) {
	const seq = 40
	p := compute.AttentionPlan{Batch: 1, Seq: seq, Heads: 1, KVHeads: 1, Dim: 1, Scale: 1}
	compare(t, 1e-5, func(r *rig) {
		q, k := make([]float32, seq), make([]float32, seq)
		for i := range seq {
			q[i], k[i] = float32(i-seq/2), float32(i)
		}
		q[3] = float32(math.NaN())
		heads := func(b device.Buffer) compute.Heads { return compute.Heads{Buffer: b} }
		r.launch(compute.Attention{
			Y: heads(r.blank(device.Float32, seq)), Q: heads(r.values(device.Float32, q...)), K: heads(r.values(device.Float32, k...)),
			V: heads(r.normal(device.Float32, seq)), LogSums: r.blank(device.Float32, seq), AttentionPlan: p,
		})
	})
}

func TestAttentionOfSequencesEndToEnd(t *testing.T) {
	compare(t, 1e-5, func(r *rig) {
		r.attend(compute.AttentionPlan{Batch: 1, Seq: 130, Heads: 4, KVHeads: 2, Dim: 8, Causal: true, Scale: 0.4, Dropout: 0.2}, device.Float32, 41, 9, 9, 70, 1)
	})
}

func TestAttentionToPastKeys(t *testing.T) {
	compare(t, 1e-5, func(r *rig) {
		for _, seq := range []int{1, 30, 90} {
			p := compute.AttentionPlan{Batch: 2, Seq: seq, Past: 45, Heads: 4, KVHeads: 2, Dim: 8, Causal: true, Scale: 0.4}
			given := func(n int) compute.Heads { return compute.Heads{Buffer: r.normal(device.Float32, p.Batch*n*p.Dim)} }
			y, logSums := r.blank(device.Float32, p.Batch*seq*p.Heads*p.Dim), r.blank(device.Float32, p.Batch*seq*p.Heads)
			keys := (p.Past + seq) * p.KVHeads
			r.launch(compute.Attention{Y: compute.Heads{Buffer: y}, Q: given(seq * p.Heads), K: given(keys), V: given(keys), LogSums: logSums, AttentionPlan: p})
		}
	})
}
