package compute

import (
	"github.com/zeroshard/zeroshard/device"
	"github.com/zeroshard/zeroshard/internal/backend/cpu"
)

// ConvShape describes a two-dimensional convolution of NCHW or NHWC images by OIHW weights.
//
// Its kernels have three methods: a plain MatMul, Winograd's, and for any other shape a product of patches.
// The batch has no say in the choice, so that no sample's result depends on the others.
type ConvShape struct {
	Batch, InChannels, Height, Width, OutChannels, KernelH, KernelW, Stride, Padding int
	ChannelsLast                                                                     bool
}

// Out returns the height and width of the output.
func (s ConvShape) Out() (h, w int) {
	return (s.Height+2*s.Padding-s.KernelH)/s.Stride + 1, (s.Width+2*s.Padding-s.KernelW)/s.Stride + 1
}

func (s ConvShape) inputs(b device.Buffer) grid {
	return newImages(b, s.Batch, s.InChannels, s.Height, s.Width, s.ChannelsLast)
}

func (s ConvShape) outputs(b device.Buffer) grid {
	h, w := s.Out()
	return newImages(b, s.Batch, s.OutChannels, h, w, s.ChannelsLast)
}

func (s ConvShape) filters(b device.Buffer) grid {
	return newGrid(b, s.OutChannels, s.InChannels, s.KernelH, s.KernelW)
}

// pointwise reports whether the convolution is a plain product, of a matrix of pixels by the transposed weights.
func (s ConvShape) pointwise() bool {
	return s.ChannelsLast && s.KernelH == 1 && s.KernelW == 1 && s.Stride == 1 && s.Padding == 0
}

// winograd reports whether that method suits the shape, and pays.
func (s ConvShape) winograd() bool {
	const leastChannels, leastSide = 32, 6
	h, w := s.Out()
	return s.KernelH == 3 && s.KernelW == 3 && s.Stride == 1 && min(h, w) >= leastSide &&
		min(s.InChannels, s.OutChannels) >= leastChannels && s.InChannels%cpu.TileCols == 0 && s.OutChannels%cpu.TileCols == 0
}

// Conv sets Y to the convolution of X by W, plus Bias if that is present.
type Conv struct {
	Y, X, W, Bias device.Buffer
	Shape         ConvShape
}

// Run implements driver.Kernel.
func (k Conv) Run() {
	s, bias := k.Shape, k.Bias
	y, x, filters := s.outputs(k.Y), s.inputs(k.X), s.filters(k.W)
	checkOptionalLen(s.OutChannels, bias)
	switch {
	case s.pointwise():
		MatMul{C: k.Y, A: k.X, B: k.W, Bias: bias, M: y.bounds().pixels(), N: s.OutChannels, K: s.InChannels, TransB: true}.Run()
	case s.winograd():
		winogradConv{y: y, x: x, filters: filters, bias: bias, padding: s.Padding}.run()
	default:
		s.byPatches(y, x, filters, bias)
	}
}

// ConvInputGrad sets DX to the gradient of a convolution's input.
type ConvInputGrad struct {
	DX, DY, W device.Buffer
	Shape     ConvShape
}

// Run implements driver.Kernel.
func (k ConvInputGrad) Run() {
	s := k.Shape
	dx, dy, filters := s.inputs(k.DX), s.outputs(k.DY), s.filters(k.W)
	switch {
	case s.pointwise():
		MatMul{C: k.DX, A: k.DY, B: k.W, M: dx.bounds().pixels(), N: s.InChannels, K: s.OutChannels}.Run()
	case s.winograd():
		winogradConv{y: dx, x: dy, filters: filters, padding: 2 - s.Padding, backward: true}.run()
	default:
		s.byPhases(dx, dy, filters)
	}
}

// byPatches convolves by a product whose left operand is a matrix of patches, with a row for each pixel and a
// column for each tap of the filter. That matrix is never built: it is a view of the padded images.
func (s ConvShape) byPatches(y, x, filters grid, bias device.Buffer) {
	depth := evenCut(s.InChannels, blockDepth/(s.KernelH*s.KernelW), 1)
	y.bounds().cutPixels(s.patchRows()).each(blockCols, func(w *workspace, b box) {
		p := w.newProduct(b.pixels(), b.c.len(), w.input(section(bias, b.c.lo, b.c.hi)))
		for ins := range w.pieces(depth) {
			next := ins.next(s.InChannels)
			w.run(cpu.Product{
				Dst: p.all(), Src: p.all(), A: s.patches(w, x, b, ins), B: w.pack(w.taps(w.read(filters, filters.taps(b.c, ins)))),
				Ahead: w.upcoming(w.addresses(filters, filters.taps(b.c, next)), s.patchAddresses(w, x, b, next), y, b),
			})
		}
		out := w.open(y, b)
		cpu.Copy(w.pixels(out), w.result(p))
		y.flush(out)
	})
}

// patchRows is blockRows, or less where a stride skips so much that the images under a block would be too large.
func (s ConvShape) patchRows() int {
	return min(blockRows, 2*blockRows*s.KernelH*s.KernelW/(s.Stride*s.Stride))
}

// under returns some channels of the inputs that lie under a box of outputs, padding among them.
func (s ConvShape) under(out box, channels span) box {
	along := func(out span, taps int) span {
		return span{out.lo*s.Stride - s.Padding, (out.hi-1)*s.Stride - s.Padding + taps}
	}
	return box{out.n, channels, along(out.y, s.KernelH), along(out.x, s.KernelW)}
}

// patches returns the patches of some channels of x that lie under a box of outputs.
func (s ConvShape) patches(w *workspace, x grid, out box, channels span) cpu.Matrix {
	v := w.compact(x, s.under(out, channels))
	return cpu.Matrix{
		Data: v.data,
		Rows: w.offsets(0, axis{out.n.len(), v.sample}, axis{out.y.len(), s.Stride * v.row}, axis{out.x.len(), s.Stride * v.pixel}),
		Cols: w.offsets(0, axis{channels.len(), v.plane}, axis{s.KernelH, v.row}, axis{s.KernelW, v.pixel}),
	}
}

// patchAddresses lists the addresses that patches reads.
func (s ConvShape) patchAddresses(w *workspace, x grid, out box, channels span) []int {
	step := 1
	if s.ChannelsLast && s.KernelH == 1 && s.KernelW == 1 {
		step = s.Stride
	}
	return w.spacedAddresses(x, s.under(out, channels), step)
}

// taps returns some filters as a matrix with a row for each tap, and a column for each filter.
func (w *workspace) taps(filters view) cpu.Matrix {
	return cpu.Matrix{
		Data: filters.data,
		Rows: w.offsets(0, axis{filters.c.len(), filters.plane}, axis{filters.y.len(), filters.row}, axis{filters.x.len(), 1}),
		Cols: w.offsets(0, axis{filters.n.len(), filters.sample}),
	}
}

// taps returns the box of some channels of some filters.
func (g grid) taps(filters, channels span) box {
	return box{filters, channels, span{0, g.height}, span{0, g.width}}
}

// writeTaps sets a box of filters to a product with a row for each tap. It takes a few filters at a time, so that
// each is written from end to end.
func (w *workspace) writeTaps(filters grid, b box, p product) {
	all := w.result(p)
	for some := range w.blocks(b.n, cpu.TileCols) {
		out := w.open(filters, filters.taps(some, b.c))
		cpu.Copy(w.taps(out), cpu.Matrix{Data: all.Data, Rows: all.Rows, Cols: all.Cols[some.lo-b.n.lo : some.hi-b.n.lo]})
		filters.flush(out)
	}
}

// byPhases sets dx to the gradient of a convolution's input.
//
// Along either axis, padded input Stride*q + r meets tap Stride*t + r in output q - t. So the inputs of one
// remainder r, a phase, are a convolution of dy at stride 1 by those taps: each pixel of dx is summed in one
// place, and no product is spent on the gaps of a stride.
func (s ConvShape) byPhases(dx, dy, filters grid) {
	// An image's few colours would leave most of a tile's columns idle, so there one phase takes every remainder.
	merged := 1
	if s.InChannels*s.Stride*s.Stride <= cpu.TileCols {
		merged = s.Stride
	}
	blocks := dx.bounds().cutPixels(blockRows * s.Stride * s.Stride)
	blocks.y.size = roundUp(blocks.y.size, s.Stride)
	depth := evenCut(s.OutChannels, blockDepth/(ceilDiv(s.KernelH, s.Stride)*ceilDiv(s.KernelW, s.Stride)), 1)

	blocks.each(max(blockCols/s.Stride, 2*cpu.TileCols), func(w *workspace, b box) {
		y, x := phases{b.y.shift(s.Padding), s.KernelH, s.Stride, merged}, phases{b.x.shift(s.Padding), s.KernelW, s.Stride, merged}
		outputs := box{n: b.n, y: y.outputs(), x: x.outputs()}
		taps := func(outs span) box { return box{outs, b.c, y.filter(), x.filter()} }
		// One product holds the sums of every pair of phases, each in whole tiles of its own.
		pixels := b.n.len() * y.length() * x.length()
		slot := roundUp(pixels, cpu.TileRows)
		sums := w.newProduct(y.count()*x.count()*slot, b.c.len()*merged*merged, nil)
		for outs := range w.pieces(depth) {
			grads, weights, next := w.compact(dy, outputs.of(outs)), w.read(filters, taps(outs)), outs.next(s.OutChannels)
			ahead := w.upcoming(w.addresses(filters, taps(next)), w.addresses(dy, outputs.of(next)), dx, b)
			for i := range w.indices(0, y.count()*x.count()) {
				py, px, part := y.phase(i/x.count()), x.phase(i%x.count()), sums.part(i*slot, pixels).all()
				w.run(cpu.Product{Dst: part, Src: part, A: w.phasePatches(grads, py, px), B: w.pack(w.phaseTaps(weights, py, px)), Ahead: ahead})
				ahead = nil // the first phase has the most taps, and so the most time
			}
		}

		line := x.length() * sums.pitch
		places := w.combine(axis{b.n.len(), y.length() * line},
			y.places(w, x.count()*slot*sums.pitch, line, merged), x.places(w, slot*sums.pitch, sums.pitch, 1))
		out := w.open(dx, b)
		cpu.Copy(w.pixels(out), cpu.Matrix{Data: sums.sums, Rows: places, Cols: w.offsets(0, axis{b.c.len(), merged * merged})})
		dx.flush(out)
	})
}

// phases divides some inputs along one axis by their remainders.
type phases struct {
	inputs       span // counted from the start of the padding
	size, stride int  // the filter's
	merged       int  // the remainders in a phase: 1 or stride
}

func (p phases) count() int { return p.stride / p.merged }

// length returns how many values of q are computed in each phase: as many as the longest needs.
func (p phases) length() int {
	return ceilDiv(roundUp(p.inputs.hi, p.merged)-p.inputs.lo/p.merged*p.merged, p.stride)
}

// outputs returns the outputs that any phase reads, padding among them.
func (p phases) outputs() span {
	first := p.phase(0)
	return span{p.inputs.lo/p.stride - first.taps + 1, first.q.hi}
}

// filter returns the taps that any phase reads, padding among them.
func (p phases) filter() span { return span{0, roundUp(p.size, p.merged)} }

// places returns the offset of each input's sum, given the distances between phases, values of q, and
// merged remainders.
func (p phases) places(w *workspace, perPhase, perQ, perRemainder int) []int {
	table := w.ints.take(p.inputs.len())
	for r := range p.stride {
		first := p.phase(r / p.merged).q.lo
		for q := ceilDiv(p.inputs.lo-r, p.stride); q*p.stride+r < p.inputs.hi; q++ {
			table[q*p.stride+r-p.inputs.lo] = r/p.merged*perPhase + (q-first)*perQ + r%p.merged*perRemainder
		}
	}
	return table
}

// A phase is the inputs stride*q + r for some q and r, with the number of values that t takes.
type phase struct {
	q, r         span
	taps, stride int
}

func (p phases) phase(i int) phase {
	r := span{i * p.merged, (i + 1) * p.merged}
	q := ceilDiv(p.inputs.lo-(r.hi-1), p.stride)
	return phase{span{q, q + p.length()}, r, ceilDiv(p.size-r.lo, p.stride), p.stride}
}

// phasePatches returns dy as a matrix with a row for each (sample, q), and a column for each (channel, t).
func (w *workspace) phasePatches(dy view, y, x phase) cpu.Matrix {
	reach := (y.taps-1)*dy.row + (x.taps-1)*dy.pixel // t counts backwards, and no offset may be negative
	return cpu.Matrix{
		Data: dy.data,
		Rows: w.offsets(dy.at(dy.n.lo, dy.c.lo, y.q.lo, x.q.lo)-reach,
			axis{dy.n.len(), dy.sample}, axis{y.q.len(), dy.row}, axis{x.q.len(), dy.pixel}),
		Cols: w.offsets(reach, axis{dy.c.len(), dy.plane}, axis{y.taps, -dy.row}, axis{x.taps, -dy.pixel}),
	}
}

// phaseTaps returns filters as a matrix with a row for each (filter, t), and a column for each (channel, r).
func (w *workspace) phaseTaps(filters view, y, x phase) cpu.Matrix {
	return cpu.Matrix{
		Data: filters.data,
		Rows: w.offsets(y.r.lo*filters.row+x.r.lo,
			axis{filters.n.len(), filters.sample}, axis{y.taps, y.stride * filters.row}, axis{x.taps, x.stride}),
		Cols: w.offsets(0, axis{filters.c.len(), filters.plane}, axis{y.r.len(), filters.row}, axis{x.r.len(), 1}),
	}
}
