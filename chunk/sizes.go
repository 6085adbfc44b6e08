package chunk

import "github.com/zeroshard/zeroshard/offload"

// Saved returns the planes that a checkpoint holds, in the order that it numbers them.
func (c *Chunk) Saved() []*Plane { return append([]*Plane{c.Master}, c.Optimizer...) }

// Updated returns the distinct planes that an update begins with, and holds at once.
func (c *Chunk) Updated() []*Plane {
	planes := append([]*Plane{c.Weights}, c.Optimizer...)
	if c.Master != c.Weights {
		planes = append(planes, c.Master)
	}
	if !c.Frozen {
		planes = append(planes, c.gradient.planes()[0])
	}
	return planes
}

// private returns the planes that no pass uses: the optimizer's state, and a master that is not the weights.
func (c *Chunk) private() []*Plane {
	if c.Master == c.Weights {
		return c.Optimizer
	}
	return c.Saved()
}

func (c *Chunk) gradientPlanes() []*Plane {
	if c.Frozen {
		return nil
	}
	return c.gradient.planes()
}

// unsent returns the plane, if there is one, where this rank's gradients wait to be reduced.
func (c *Chunk) unsent() []*Plane {
	switch {
	case c.ReduceBuffer != nil:
		return []*Plane{c.ReduceBuffer}
	case c.Local != c.Grad:
		return []*Plane{c.Local.Plane}
	}
	return nil
}

// Sizes are what a chunk takes from its pool, in bytes.
type Sizes struct {
	// These are kept from step to step. Master is zero if that is the weights.
	Weights, Master, Optimizer, Gradient int64
	// Sourced is the part of those that needs no room in a swap file, and Patched the part that goes there by rows.
	Sourced, Patched int64
	// Certain is the part of those that training is sure to fill. Sparse rows take room only once they are trained.
	Certain int64
	// ReduceBuffer is held only during a backward pass.
	ReduceBuffer int64
	// Working is the most that the chunk's own work pins at once.
	Working int64
	// WholeWeights and WholeFloats are a copy of all of the chunk, in its precision and in float32.
	WholeWeights, WholeFloats int64
}

// Kept returns the bytes that are kept from step to step.
func (s Sizes) Kept() int64 { return s.Weights + s.Master + s.Optimizer + s.Gradient }

// Sizes returns the chunk's.
func (c *Chunk) Sizes() Sizes {
	s := Sizes{
		Weights: pageBytes(c.Weights), Optimizer: pageBytes(c.Optimizer...), Gradient: pageBytes(c.gradientPlanes()...),
		WholeWeights: offload.PageSize(c.Precision.Bytes(c.Whole.Len())), WholeFloats: offload.PageSize(c.Whole.Len() * 4),
	}
	if c.Sourced {
		s.Sourced = s.Weights
	}
	s.Master = pageBytes(c.private()...) - s.Optimizer
	s.Working = max(pageBytes(c.Updated()...), 2*s.WholeFloats) // an update, or a copy through scratch memory
	switch {
	case c.ReduceBuffer != nil:
		s.ReduceBuffer = pageBytes(c.ReduceBuffer)
	case c.Local != c.Grad:
		s.Working = max(s.Working, 2*s.WholeFloats+s.Gradient) // a reduction at Step: what is sent, what arrives, the shard
		s.Gradient += pageBytes(c.Local.Plane)
	case c.Rows != nil:
		s.Working += pageBytes(c.Rows.pages[0]) // an update keeps the first page
	}
	if s.Certain = s.Kept(); c.Kind == Sparse {
		s.Certain, s.Patched = s.Weights, s.Kept()-s.Gradient
	}
	return s
}

func pageBytes(planes ...*Plane) (total int64) {
	for _, p := range planes {
		if !p.external {
			total += offload.PageSize(p.length())
		}
	}
	return total
}
