package zero

import (
	"slices"

	"github.com/zeroshard/zeroshard/chunk"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/ranks/wire"
)

// parcels are the ranges of a chunk that a rank has gradients for, in order. They run on across padding, so those of
// a whole chunk are one range, and what ranks tell each other does not grow with the number of tensors.
type parcels []chunk.Range

// find returns where r goes, and whether that place is free.
func (ps parcels) find(r chunk.Range) (i int, free bool) {
	i, _ = slices.BinarySearchFunc(ps, r.Lo, func(p chunk.Range, lo int) int { return p.Hi - 1 - lo })
	return i, i == len(ps) || ps[i].Lo >= r.Hi
}

// add takes in a free range of a fragment.
func (ps *parcels) add(f *fragment, r chunk.Range) {
	if rest := f.store.fragments[f.index+1:]; r.Hi == f.Hi && len(rest) > 0 {
		r.Hi = rest[0].Lo
	}
	first, _ := ps.find(r)
	end := first
	if end < len(*ps) && (*ps)[end].Lo == r.Hi {
		r.Hi, end = (*ps)[end].Hi, end+1
	}
	if first > 0 && (*ps)[first-1].Hi == r.Lo {
		r.Lo, first = (*ps)[first-1].Lo, first-1
	}
	*ps = slices.Replace(*ps, first, end, r)
}

// hull returns the least range that has every parcel.
func (ps parcels) hull() chunk.Range {
	if len(ps) == 0 {
		return chunk.Range{}
	}
	return chunk.Range{Lo: ps[0].Lo, Hi: ps[len(ps)-1].Hi}
}

// A manifest says what one rank's outbox holds.
type manifest struct {
	dtype   device.DType
	parcels parcels
}

// manifest describes what this rank has to send for a chunk. At stage 1 that is its own sums.
func (s *store) manifest() (manifest, *plane) {
	if s.outbox != nil {
		return manifest{s.outbox.dtype, s.outbox.parcels}, &s.outbox.plane
	}
	m := manifest{dtype: device.Float32}
	for _, f := range s.fragments {
		if s.local.state(f) != absent {
			m.parcels.add(f, f.Range)
		}
	}
	return m, &s.local.plane
}

func (m manifest) write(w *wire.Writer) {
	w.Int(int(m.dtype), len(m.parcels))
	for _, p := range m.parcels {
		w.Int(p.Lo, p.Hi)
	}
}

func readManifest(r *wire.Reader) manifest {
	m := manifest{device.DType(r.Int()), make(parcels, r.Int())}
	for i := range m.parcels {
		m.parcels[i] = chunk.Range{Lo: r.Int(), Hi: r.Int()}
	}
	return m
}
