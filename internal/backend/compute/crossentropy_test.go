package compute

import (
	"math"
	"testing"

	"github.com/zeroshard/zeroshard/device"
)

func TestCrossEntropyByTilesMatchesFloat64(t *testing.T) {
	const samples, classes = 70, 2*shortRun + 30
	s, widths := newSource(), []int{1, 2*shortRun + 9, 0, 20}
	labels, dloss := make([]int32, samples), s.normal(device.Float32, samples)
	for i := range labels {
		labels[i] = int32(s.IntN(classes))
	}
	copy(labels, []int32{0, 1, classes - 21, classes - 20, classes - 1}) // the ends of the tiles

	var tiles []DigestGrad
	forward, backward := CrossEntropy{Loss: unwritten(device.Float32, samples)}, CrossEntropyGrad{DLoss: dloss}
	sums, first := make([]float64, samples), 0
	for _, width := range widths {
		digests := func() device.Buffer { return unwritten(device.Float32, samples*DigestLen) }
		k := DigestGrad{unwritten(s.dtype(), samples*width), digests(), digests(), s.normal(s.dtype(), samples*width), device.Ints(labels), first}
		Digest{k.Digests, k.Logits, k.Labels, first}.Run()
		forward.Digests, backward.DDigests = append(forward.Digests, k.Digests), append(backward.DDigests, k.DDigests)
		for i, v := range float64s(k.Logits) {
			sums[i/width] += math.Exp(v)
		}
		tiles, first = append(tiles, k), first+width
	}
	backward.Digests = forward.Digests
	forward.Run()
	backward.Run()

	loss := make([]exact, samples)
	for i, sum := range sums {
		loss[i].add(math.Log(sum))
	}
	for tile, k := range tiles {
		k.Run()
		width, want := widths[tile], make([]exact, k.Logits.Len())
		for i, v := range float64s(k.Logits) {
			sample, scale := i/width, float64(floats(dloss)[i/width])
			want[i].add(scale * math.Exp(v) / sums[sample])
			if k.First+i%width == int(labels[sample]) {
				want[i].add(-scale)
				loss[sample].add(-v)
			}
		}
		requireNear(t, want, k.DLogits, "DLogits", tile)
	}
	requireNear(t, loss, forward.Loss, "Loss", widths)
}
