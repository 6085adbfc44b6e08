package compute

import (
	"fmt"
	"testing"

	"github.com/zeroshard/zeroshard/device"
)

// BenchmarkGPT2 has the launches of a step of GPT-2 small, on 8 sequences of 256 tokens.
func BenchmarkGPT2(b *testing.B) {
	const batch, seq, heads, dim, tile = 8, 256, 12, 64, 1024
	const tokens, width = batch * seq, heads * dim
	s := newSource()
	for _, shape := range [][2]int{{width, 3 * width}, {width, width}, {width, 4 * width}, {4 * width, width}, {width, tile}} {
		b.Run(fmt.Sprint("linear/", shape), func(b *testing.B) { benchmarkLinear(b, "float32", s.linear(tokens, shape[0], shape[1])) })
	}

	a := s.attention(single, AttentionPlan{Batch: batch, Seq: seq, Heads: heads, KVHeads: heads, Dim: dim, Causal: true})
	triangle := tokens * (seq + 1) * width // the operations of one product, without what is hidden
	a.forward.Run()
	benchmark(b, "attention/forward", 2*triangle, a.forward)
	benchmark(b, "attention/backward", 5*triangle, a.backward)

	norm := s.normalization(single, GroupNormShape{tokens, width, 1, 1})
	benchmark(b, "norm/forward", 0, norm.forward)
	benchmark(b, "norm/backward", 0, norm.backward)

	x, dy, y := s.normal(device.Float32, tokens*4*width), s.normal(device.Float32, tokens*4*width), unwritten(device.Float32, tokens*4*width)
	benchmark(b, "gelu/forward", 0, Map{Func: MapGELUTanh, Dst: y, A: x})
	benchmark(b, "gelu/backward", 0, Map{Func: MapGELUTanhGrad, Dst: y, A: dy, B: x})
	benchmark(b, "bias/backward", 0, SumRows{Dst: y.Slice(0, 4*width), Src: dy, Rows: tokens, Cols: 4 * width})

	logits, labels, digests := x.Slice(0, tokens*tile), device.Ints(make([]int32, tokens)), y.Slice(0, tokens*DigestLen)
	benchmark(b, "digest/forward", 0, Digest{Digests: digests, Logits: logits, Labels: labels})
	benchmark(b, "digest/backward", 0, DigestGrad{
		DLogits: dy.Slice(0, tokens*tile), DDigests: digests, Digests: digests, Logits: logits, Labels: labels,
	})
}
