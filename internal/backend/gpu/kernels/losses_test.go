package kernels_test

import (
	"math"
	"testing"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

func TestDigestsAreTheCPUs(t *testing.T) {
	const first = 10
	digest := func(r *rig, logits, labels device.Buffer) {
		digests := r.blank(device.Float32, labels.Len()*compute.DigestLen)
		r.launch(compute.Digest{Digests: digests, Logits: logits, Labels: labels, First: first})
		r.launch(compute.DigestGrad{
			DLogits: r.blank(logits.DType(), logits.Len()), DDigests: r.normal(device.Float32, digests.Len()),
			Digests: digests, Logits: logits, Labels: labels, First: first,
		})
	}
	compare(t, 2e-6, func(r *rig) {
		eachMatrix(r, func(t device.DType, rows, width int) {
			digest(r, r.normal(t, rows*width), r.ids(rows, first-1, first+width+1))
		})
		digest(r, r.awkward(device.Float32, 600), r.ids(300, first-1, first+3))
		digest(r, r.blank(device.Float32, 0), r.ids(2, first, first+1))
	})
}

func TestCrossEntropyIsTheCPUs(t *testing.T) {
	const classes = 3 // in each digest
	compare(t, 1e-5, func(r *rig) {
		for _, n := range []int{0, 1, 300} {
			for _, draw := range []func(device.DType, int) device.Buffer{r.normal, r.awkward} {
				blank := func() device.Buffer { return r.blank(device.Float32, n*compute.DigestLen) }
				labels, digests := r.ids(n, 0, 3*classes), []device.Buffer{blank(), blank(), blank()}
				for i, d := range digests {
					r.launch(compute.Digest{Digests: d, Logits: draw(device.Float32, n*classes), Labels: labels, First: i * classes})
				}
				r.launch(compute.CrossEntropy{Loss: r.blank(device.Float32, n), Digests: digests})
				r.launch(compute.CrossEntropyGrad{DDigests: []device.Buffer{blank(), {}, blank()}, Digests: digests, DLoss: r.normal(device.Float32, n)})
				r.launch(compute.MergeDigests{Merged: blank(), Digests: digests[1:]})
				dmerged := r.normal(device.Float32, n*compute.DigestLen)
				r.launch(compute.MergeDigestsGrad{DDigests: []device.Buffer{{}, blank()}, Digests: digests[1:], DMerged: dmerged})
			}
		}
	})
}

func TestMarginsAreTheCPUs(t *testing.T) {
	const first = 10
	margin := compute.Margin{Scale: 64, Angle: 0.5, Cosine: 0.1}
	both := func(r *rig, cosines, labels device.Buffer) {
		t, n, slopes := cosines.DType(), cosines.Len(), r.normal(device.Float32, labels.Len())
		r.launch(compute.MarginLogits{Logits: r.blank(t, n), Slopes: slopes, Cosines: cosines, Labels: labels, First: first, Margin: margin})
		r.launch(compute.MarginLogitsGrad{DCosines: r.blank(t, n), DLogits: r.normal(t, n), Slopes: slopes, Labels: labels, First: first, Scale: margin.Scale})
	}
	compare(t, 1e-6, func(r *rig) {
		eachMatrix(r, func(t device.DType, rows, width int) {
			both(r, r.drawn(t, rows*width, func() float32 { return 2*r.random.Float32() - 1 }), r.ids(rows, first-1, first+width+1))
		})
		both(r, r.values(device.Float32, -1.01, -1, -0.9, 0, 1, 1.01, float32(math.NaN())), r.ids(7, first, first+1))
	})
}
