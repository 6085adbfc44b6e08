package chunk

import (
	"math"

	"github.com/zeroshard/zeroshard/clip"
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
)

// A DenseGradient is a float32 gradient for a span of a chunk, with a ledger entry for each fragment. Its methods take
// the plane's view, and are the only way to write it, so an entry always describes the values that are there now.
type DenseGradient struct {
	Plane  *Plane
	ledger *clip.Ledger
}

func newDenseGradient(c *Chunk, span Range) *DenseGradient {
	return &DenseGradient{c.newPlane(span), clip.NewLedger(len(c.Fragments))}
}

// noGradient is the value that adding leaves no trace of. That is negative zero: with the positive one, a sum's sign
// could depend on whether a write happened to cover a whole fragment.
var noGradient = float32(math.Copysign(0, -1))

// Has reports whether a fragment has a gradient.
func (g *DenseGradient) Has(f *Fragment) bool { return g.ledger.State(f.Index) != clip.Absent }

// Add adds the sources, in order, to a range of a fragment. Where that is all of the fragment that the plane spans, the
// same pass over memory measures the sum, and that replaces the fragment's entry.
func (g *DenseGradient) Add(values View, f *Fragment, r Range, sources ...device.Buffer) {
	all := f.Intersect(g.Plane.Span)
	if r == all {
		keep := g.Has(f)
		compute.Launch(values.Buffer.Device(), compute.Accumulate{Dst: values.At(r), Keep: keep, Srcs: sources, Tally: g.ledger.Replace(f.Index)})
		return
	}
	compute.Launch(values.Buffer.Device(), compute.Accumulate{Dst: g.Edit(values, f).At(r), Keep: true, Srcs: sources})
	// A fragment that is written piece by piece is measured after the last, before it can go to disk.
	if g.ledger.MarkEdited(f.Index, r.Len()) >= all.Len() {
		g.Replace(values, f)
	}
}

// Edit prepares a fragment for the caller to write some of its elements.
func (g *DenseGradient) Edit(values View, f *Fragment) View {
	if !g.Has(f) {
		values.Fill(f.Intersect(g.Plane.Span), noGradient)
	}
	g.ledger.MarkEdited(f.Index, 0)
	return values
}

// Replace takes the values that the caller has written as a fragment's gradient, and measures them.
func (g *DenseGradient) Replace(values View, f *Fragment) {
	compute.Launch(values.Buffer.Device(), compute.Accumulate{Dst: values.At(f.Intersect(g.Plane.Span)), Keep: true, Tally: g.ledger.Replace(f.Index)})
}

// Read pins the gradient to read a range of it. Fragments that have none are given zeros.
func (g *DenseGradient) Read(held *Pins, r Range) View {
	for _, f := range g.Plane.chunk.Fragments {
		if !g.Has(f) && f.Intersect(r).Len() > 0 {
			if values := held.Write(g.Plane); held.Err == nil {
				values.Fill(f.Intersect(g.Plane.Span), noGradient)
			}
		}
	}
	return held.Read(g.Plane)
}

// Reset forgets a rank's own sums, once they have been sent.
func (g *DenseGradient) Reset() {
	g.ledger.Reset()
	g.Plane.page.Discard()
}

func (g *DenseGradient) planes() []*Plane                { return []*Plane{g.Plane} }
func (g *DenseGradient) entry(i int) (*Fragment, *Plane) { return g.Plane.chunk.Fragments[i], g.Plane }
func (g *DenseGradient) measure(i int, values View)      { g.Replace(values, g.Plane.chunk.Fragments[i]) }
func (g *DenseGradient) drop(f *Fragment)                { g.ledger.Drop(f.Index) }

// claim gives zeros to a fragment that has no gradient, as when only other rows of its tensor were given one.
func (g *DenseGradient) claim(f *Fragment) claim { return claim{pages: 1, absent: !g.Has(f)} }
