package compute

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/host/parallel"
)

// Batches returns kernels with no Lengths that do k's work between them.
func (k Attention) Batches() []Attention {
	return splitByLength(k, k.Lengths, func(k *Attention) (*AttentionPlan, *device.Buffer, []*Heads) {
		k.Lengths = nil
		return &k.AttentionPlan, &k.LogSums, []*Heads{&k.Y, &k.Q, &k.K, &k.V}
	})
}

// Batches returns kernels with no Lengths that do k's work between them.
func (k AttentionGrad) Batches() []AttentionGrad {
	return splitByLength(k, k.Lengths, func(k *AttentionGrad) (*AttentionPlan, *device.Buffer, []*Heads) {
		k.Lengths = nil
		return &k.AttentionPlan, &k.LogSums, []*Heads{&k.DQ, &k.DK, &k.DV, &k.DY, &k.Y, &k.Q, &k.K, &k.V}
	})
}

// splitByLength returns a copy of a kernel for each run of sequences of one length, with its fields narrowed to those.
func splitByLength[K any](whole K, lengths []int, fields func(*K) (p *AttentionPlan, logSums *device.Buffer, operands []*Heads)) (all []K) {
	if lengths == nil {
		return []K{whole}
	}
	for first := 0; len(lengths) > 0; {
		n := 1
		for n < len(lengths) && lengths[n] == lengths[0] {
			n++
		}
		k, end := whole, first+n*lengths[0]
		p, logSums, operands := fields(&k)
		*logSums = logSums.Slice(first*p.Heads, end*p.Heads)
		for _, o := range operands {
			pitch := o.Buffer.Len() / p.Seq
			o.Buffer = section(o.Buffer, first*pitch, end*pitch)
		}
		if p.Batch, p.Seq = n, lengths[0]; first > 0 { // Dropout draws by a query's number, which starts again at 0.
			p.Draws = p.Draws.Split(^uint64(first))
		}
		all, lengths, first = append(all, k), lengths[n:], end
	}
	return all
}

func (p AttentionPlan) plan() AttentionPlan { return p }

// eachSection calls body, from several threads, on each section of each of so many heads of every sequence.
func eachSection[K interface{ plan() AttentionPlan }](kernels []K, heads int, body func(k K, w *workspace, h head, section span)) {
	ends := make([]int, len(kernels)+1) // of each kernel's pieces of work
	for i, k := range kernels {
		ends[i+1] = ends[i] + k.plan().Batch*heads*k.plan().sections().count()
	}
	// Threads end together only if the longest pieces come first, so these are never taken from the end.
	parallel.For(ends[len(kernels)], 1, func(piece, _ int) {
		w := newWorkspace()
		defer w.release()
		i, _ := slices.BinarySearch(ends[1:], piece+1)
		sections := kernels[i].plan().sections()
		piece -= ends[i]
		h := piece / sections.count()
		body(kernels[i], w, head{h / heads, h % heads}, sections.piece(sections.count()-1-piece%sections.count()))
	})
}
