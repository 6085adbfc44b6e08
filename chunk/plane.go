package chunk

import (
	"slices"

	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/compute"
	"github.com/zeroshard/zeroshard/offload"
)

// A Plane is one value for each element in a span of a chunk. Its type may be a quantised one: [Align] is a multiple of
// every block, so neither fragments nor shards cut any.
type Plane struct {
	Span  Range
	DType device.DType

	page     *offload.Page
	chunk    *Chunk // whose state says when it may be pinned; nil if it always may
	external bool   // the values are not in the page, which is then never pinned, but in the fragments' Storage
}

// A PlaneName names the same plane of any chunk.
type PlaneName int

// The planes that can be read.
const (
	WeightsPlane PlaneName = iota
	MasterPlane
	GradPlane
	OptimizerPlane // the first of the rule's
)

// Plane returns one of the chunk's planes. A sparse gradient is not one: see [SparseGradient].
func (c *Chunk) Plane(which PlaneName) *Plane {
	switch which {
	case WeightsPlane:
		return c.Weights
	case MasterPlane:
		return c.Master
	case GradPlane:
		return c.Grad.Plane
	}
	return c.Optimizer[which-OptimizerPlane]
}

// NewPlane returns a plane that belongs to no chunk, such as a gathered copy. Its values are undefined.
func NewPlane(owner *offload.Account, span Range, dtype device.DType) *Plane {
	p := &Plane{Span: span, DType: dtype}
	p.open(owner)
	return p
}

func (p *Plane) open(owner *offload.Account) { p.page = owner.NewPage(p.length()) }

// before is the number of elements that precede the span in its first block. Blocks count from the start of the chunk.
func (p *Plane) before() int { return p.Span.Lo % p.DType.Block() }
func (p *Plane) length() int { return p.DType.Bytes(p.before() + p.Span.Len()) }

// Page returns the page that holds the values.
func (p *Plane) Page() *offload.Page { return p.page }

// Runs cuts a range of the chunk into those that are each one buffer. Only external weights have more than one.
func (p *Plane) Runs(r Range) (runs []Range) {
	if !p.external {
		return []Range{r}
	}
	for _, f := range p.chunk.Fragments {
		if run := f.Intersect(r); run.Len() > 0 {
			runs = append(runs, run)
		}
	}
	return runs
}

// Pages returns those of the planes.
func Pages(planes []*Plane) []*offload.Page {
	pages := make([]*offload.Page, len(planes))
	for i, p := range planes {
		pages[i] = p.page
	}
	return pages
}

func discard(planes []*Plane) {
	for _, p := range planes {
		p.page.Discard()
	}
}

// A View is the memory of a plane that is pinned.
type View struct {
	Span     Range
	Buffer   device.Buffer
	external []*Fragment // in place of a buffer
}

// At returns the values of a range of the chunk, which is empty or within one of the plane's runs.
func (v View) At(r Range) device.Buffer {
	if r.Len() == 0 {
		return device.Buffer{}
	}
	if v.external == nil {
		return v.Buffer.Slice(r.Lo-v.Span.Lo, r.Hi-v.Span.Lo)
	}
	i, _ := slices.BinarySearchFunc(v.external, r.Lo, func(f *Fragment, lo int) int { return f.Hi - 1 - lo })
	f := v.external[i]
	return f.Storage.Slice(f.Offset(r.Lo), f.Offset(r.Hi))
}

// As returns a view of the same memory as values of a type that is no wider.
func (v View) As(dtype device.DType) View { return View{Span: v.Span, Buffer: v.Buffer.As(dtype)} }

// Fill sets the values of a range.
func (v View) Fill(r Range, value float32) {
	compute.Launch(v.Buffer.Device(), compute.Fill{Dst: v.At(r), Value: value})
}
