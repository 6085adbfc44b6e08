package zero

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/chunk"
	"github.com/zeroshard/zeroshard/internal/compute"
)

// runs cuts a range of the chunk into those that are each one buffer of the plane. Only weights in the caller's
// Storage have more than one.
func (p *plane) runs(r chunk.Range) (runs []chunk.Range) {
	if p.lent == nil {
		return []chunk.Range{r}
	}
	for _, f := range p.lent {
		if run := f.Intersect(r); run.Len() > 0 {
			runs = append(runs, run)
		}
	}
	return runs
}

// storageAt returns the caller's memory for a range that lies in one of a chunk's fragments.
func storageAt(fragments []*fragment, r chunk.Range) device.Buffer {
	i, _ := slices.BinarySearchFunc(fragments, r.Lo, func(f *fragment, lo int) int { return f.Hi - 1 - lo })
	f := fragments[i]
	return f.tensor.Storage.Slice(f.offset(r.Lo), f.offset(r.Hi))
}

// followStorage brings what the caller has done to a range of 16-bit weights into this rank's shard of their master.
func (e *Engine) followStorage(held *pins, s *store, r chunk.Range) {
	if !s.lent || s.master == s.weights {
		return
	}
	master, weights := held.write(s.master), held.read(s.weights)
	if held.err != nil {
		return
	}
	for _, run := range s.weights.runs(r.Intersect(s.shard)) {
		compute.Launch(e.on, compute.Follow{Master: master.at(run), Weights: weights.at(run)})
	}
}
