package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A group is one turn of the loop over the argument of type Groups.
type group struct {
	pair         Register // where its two values are in Stats, and in slices like it
	mean, invStd VecVirtual
	// channels emits one of two loops. Where a channel is a single value, across walks the group. Elsewhere along walks each channel.
	channels func(across func(w walk), along func(w walk, c Register))
}

// overGroups emits body for each group, with the pointers in perChannel moved to its first channel.
func overGroups(streams []stream, perChannel []Register, body func(g group)) {
	s := Param("s")
	width, spatial, stats := argument(s.Field("Width")), argument(s.Field("Spatial")), s.Field("Stats")
	each := func(channels func(func(walk), func(walk, Register))) {
		pair := counter()
		repeat(pair, argument(stats.Len()), 2, func() {
			at := element(Load(stats.Base(), GP64()), pair)
			body(group{pair, broadcast(at), broadcast(at.Offset(floatSize)), channels})
			advance(clone(width), perChannel...)
		})
	}
	branch(spatial, U8(1), func() {
		w := newWalk(width, streams...)
		each(func(across func(walk), _ func(walk, Register)) { across(w) })
	}, func() {
		w := newWalk(spatial, streams...)
		each(func(_ func(walk), along func(walk, Register)) {
			c := counter()
			repeat(c, width, 1, func() { along(w, c) })
		})
	})
}

// scaled multiplies v by the group's invStd, and returns it.
func (g group) scaled(v VecVirtual) VecVirtual {
	VMULPS(g.invStd, v, v)
	return v
}

func normalize() {
	normFunction("normalizeAVX2", func(f format) {
		x, weight, bias := f.stream("x"), base("weight"), base("bias")
		overGroups([]stream{f.stream("y"), x}, []Register{weight, bias}, func(g group) {
			y := formula(func(read channelReader) func(spot) VecVirtual {
				return normalized(x, g.mean, g.scaled(read(weight)), read(bias))
			})
			g.channels(y.across, y.along)
		})
	})
}

func gradSums() {
	normFunction("gradSumsAVX2", func(f format) {
		dy, x, dweight, dbias, weight := f.stream("dy"), f.stream("x"), base("dweight"), base("dbias"), base("weight")
		overGroups([]stream{dy, x}, []Register{dweight, dbias, weight}, func(g group) {
			groupDot, groupSum := zero(), zero()
			g.channels(func(w walk) {
				w.each(2, func(at spot) {
					sum, dot, factor := dy.read(at), g.scaled(x.minus(at, g.mean)), at.load(weight)
					VMULPS(sum, dot, dot)
					at.unseen(sum, dot, factor)
					VFMADD231PS(dot, factor, groupDot)
					VFMADD231PS(sum, factor, groupSum)
					unlessEmpty("dweight", func() { at.increase(dweight, dot) })
					unlessEmpty("dbias", func() { at.increase(dbias, sum) })
				})
			}, func(w walk, c Register) {
				sum, dot := w.sums(2, func(at spot) (_, _ VecVirtual) { return dy.read(at), x.minus(at, g.mean) })
				VMULSS(g.invStd.AsX(), dot, dot)
				VFMADD231SS(element(weight, c), dot, groupDot.AsX())
				VFMADD231SS(element(weight, c), sum, groupSum.AsX())
				unlessEmpty("dweight", func() { increaseOne(element(dweight, c), dot) })
				unlessEmpty("dbias", func() { increaseOne(element(dbias, c), sum) })
			})
			dot, sum := foldBoth(total{groupDot}, total{groupSum})
			out := element(base("sums"), g.pair)
			VMOVSS(dot, out)
			VMOVSS(sum, out.Offset(floatSize))
		})
	})
}

func unlessEmpty(slice string, body func()) {
	skip := label("skip")
	CMPQ(argument(Param(slice).Len()), U8(0))
	JEQ(skip)
	body()
	place(skip)
}

func inputGrad() {
	normFunction("inputGradAVX2", func(f format) {
		dy, x, weight := f.stream("dy"), f.stream("x"), base("weight")
		overGroups([]stream{f.stream("dx"), dy, x}, []Register{weight}, func(g group) {
			means := element(base("means"), g.pair)
			slope, offset := g.scaled(g.scaled(broadcast(means))), g.scaled(broadcast(means.Offset(floatSize)))
			dx := formula(func(read channelReader) func(spot) VecVirtual {
				return backwards(dy, x, g.mean, g.scaled(read(weight)), offset, slope)
			})
			g.channels(dx.across, dx.along)
		})
	})
}
