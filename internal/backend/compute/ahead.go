package compute

// addresses lists an address in each cache line of a box of g, for a product to fetch while it works on another.
func (w *workspace) addresses(g grid, b box) []int { return w.spacedAddresses(g, b, 1) }

// spacedAddresses is addresses for every so many rows and columns of a grid whose channels come last.
func (w *workspace) spacedAddresses(g grid, b box, step int) []int {
	const line = 4 * lineFloats // bytes
	if b = g.clip(b); b.len() == 0 {
		return nil
	}
	g, b = g.stored(b)
	size, whole := g.buffer.DType().Size(), planar(g.bounds(), nil)
	first := int(uintptr(g.buffer.UnsafePointer())) + whole.at(b.n.lo, b.c.lo, b.y.lo, b.x.lo)*size
	spaced := func(s span, stride int) axis { return axis{ceilDiv(s.len(), step), step * stride * size} }
	axes, run := [...]axis{{b.n.len(), whole.sample * size}, spaced(b.c, whole.plane), spaced(b.y, whole.row)}, b.x.len()*size
	for i := len(axes) - 1; i >= 0 && axes[i].stride == run; i-- {
		run, axes[i].count = run*axes[i].count, 1
	}
	return w.offsets(first, axes[0], axes[1], axes[2], axis{ceilDiv(first%line+run, line), line})
}

// upcoming lists what a block of a product needs next: the addresses of its next operands, or at the end those
// of a box of the result.
func (w *workspace) upcoming(a, b []int, result grid, block box) []int {
	if len(a)+len(b) == 0 {
		return w.addresses(result, block)
	}
	return w.join(a, b)
}

// join lends one table after another.
func (w *workspace) join(a, b []int) []int {
	return append(append(w.ints.take(len(a) + len(b))[:0], a...), b...)
}

// portion returns the ith of n parts of a table.
func portion(table []int, i, n int) []int { return table[len(table)*i/n : len(table)*(i+1)/n] }

// next returns the span of the same length that follows s, as far as it lies in [0, n).
func (s span) next(n int) span { return span{s.hi, s.hi + s.len()}.within(n) }
