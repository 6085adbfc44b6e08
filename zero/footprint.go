package zero

import (
	"slices"

	"github.com/zeroshard/zeroshard/internal/fault"
	"github.com/zeroshard/zeroshard/offload"
)

// A Footprint is what one rank's engine takes from its pool, in bytes.
type Footprint struct {
	// Weights, Masters, Gradients and State are kept from step to step, in whatever tier has room. Masters counts
	// only the float32 copies of 16-bit weights. Gradients counts every row of a sparse parameter, though only
	// those that have a gradient take room.
	Weights, Masters, Gradients, State int64
	// Trained is the part of Weights that is not frozen.
	Trained int64
	// Passing is about what a step holds besides: gathered weights, and gradients on their way.
	Passing int64
	// Least is the least budget that New accepts, given an offload directory.
	Least int64
	// Chunk is the size of the largest chunk in float32.
	Chunk int64
}

// Kept returns the bytes that are kept from step to step.
func (f Footprint) Kept() int64 { return f.Weights + f.Masters + f.Gradients + f.State }

// Measure returns the footprint that [New] would have on each of a number of ranks. It takes no memory for the
// parameters and calls no Init, so it serves for a model and a cluster of any size.
func Measure(specs []Spec, cfg Config, ranks int) (Footprint, error) {
	var faults fault.Fields
	faults.That(ranks >= 1 && ranks <= 1<<20, "the number of ranks", ranks, "from 1 to 2^20")
	if err := faults.Err(); err != nil {
		return Footprint{}, err
	}
	l, err := newLayout(cfg, specs, 0, ranks)
	if err != nil {
		return Footprint{}, err
	}
	return l.footprint(), nil
}

func (l *layout) footprint() Footprint {
	var f Footprint
	for _, s := range l.stores {
		f.Weights += pageBytes(s.weights)
		f.Chunk = max(f.Chunk, offload.PageSize(s.whole.Len()*4))
		if s.frozen {
			continue
		}
		f.Trained += pageBytes(s.weights)
		f.State += pageBytes(s.state...)
		f.Gradients += pageBytes(s.sums()...)
		if s.master != s.weights {
			f.Masters += pageBytes(s.master)
		}
		if s.local != nil && s.local != s.grad {
			f.Gradients += pageBytes(&s.local.plane)
		}
	}
	f.Passing = l.passing()
	work, callers := l.needs()
	f.Least = work.Pinned + callers.Pinned
	return f
}

func (l *layout) passing() (bytes int64) {
	var gradient int64                       // of the largest chunk that has one
	weights := make([]int64, len(l.classes)) // of each dense class's largest chunk
	for _, s := range l.stores {
		class := slices.Index(l.classes, s.class)
		if s.kind == Dense {
			weights[class] = max(weights[class], offload.PageSize(s.whole.Len()*s.precision.Size()))
		}
		if !s.frozen {
			gradient = max(gradient, offload.PageSize(s.whole.Len()*4))
		}
	}
	bytes = gradient // an inbox, or a copy on its way in or out
	if l.ranks > 1 && l.settings.Stage > Stage1 {
		bytes += 4 * gradient // outboxes: two that a layer straddles, one in flight, and one that waits for a tied weight
	}
	if l.ranks > 1 && l.settings.Stage == Stage3 && len(weights) > 0 { // see window
		bytes += 2 * slices.Max(weights)
		for _, class := range weights {
			bytes += class
		}
	}
	return bytes
}
