package main

import (
	. "github.com/mmcloughlin/avo/build"
	. "github.com/mmcloughlin/avo/operand"
	. "github.com/mmcloughlin/avo/reg"
)

// A channelLoop emits one of two loops over some channels. Where a channel is a single value, across walks them all.
// Elsewhere along walks each.
type channelLoop func(across func(w walk), along func(w walk, c Register))

// bySpatial emits body for either kind of channel that the argument s may have, with the loop over so many of them.
func bySpatial(channels Op, streams []stream, body func(channelLoop)) {
	spatial := argument(Param("s").Field("Spatial"))
	branch(spatial, U8(1), func() {
		w := newWalk(channels, streams...)
		body(func(across func(walk), _ func(walk, Register)) { across(w) })
	}, func() {
		w := newWalk(spatial, streams...)
		body(func(_ func(walk), along func(walk, Register)) {
			c := counter()
			repeat(c, channels, 1, func() { along(w, c) })
		})
	})
}

// overChannels emits the loop over the channels of each row of the argument of type Channels.
func overChannels(streams []stream, across func(w walk), along func(w walk, c Register)) {
	s := Param("s")
	bySpatial(argument(s.Field("Mean").Len()), streams, func(channels channelLoop) {
		repeat(counter(), argument(s.Field("Rows")), 1, func() { channels(across, along) })
	})
}

func channelMeans() Register { return Load(Param("s").Field("Mean").Base(), GP64()) }

// A channelReader emits the load of what a slice holds for each lane's channel.
type channelReader func(slice Register) VecVirtual

// A formula loads what it needs of the channels, and returns what emits a result.
type formula func(read channelReader) func(at spot) VecVirtual

// across emits a walk that writes f to the first stream, where each lane is in a channel of its own.
func (f formula) across(w walk) {
	w.each(4, func(at spot) { w.streams[0].write(at, f(at.load)(at)) })
}

// along does so where all are in channel c.
func (f formula) along(w walk, c Register) {
	value := f(func(slice Register) VecVirtual { return broadcast(element(slice, c)) })
	w.each(2, func(at spot) { w.streams[0].write(at, value(at)) })
}

// sumChannels emits a loop that adds each channel's sum of a to sum, and of a*d to dot. Terms gives a and d.
func sumChannels(sum, dot Register, streams []stream, terms func(at spot, mean VecVirtual) (a, d VecVirtual)) {
	means := channelMeans()
	overChannels(streams, func(w walk) {
		w.each(4, func(at spot) {
			a, d := terms(at, at.load(means))
			at.unseen(a, d)
			at.increase(sum, a)
			VFMADD213PS(at.address(dot), a, d)
			at.store(d, dot)
		})
	}, func(w walk, c Register) {
		mean := broadcast(element(means, c))
		first, second := w.sums(2, func(at spot) (_, _ VecVirtual) { return terms(at, mean) })
		increaseOne(element(sum, c), first)
		increaseOne(element(dot, c), second)
	})
}

func channelMoments(f format) {
	x := f.stream("x")
	sumChannels(base("sum"), base("squares"), []stream{x}, func(at spot, mean VecVirtual) (_, _ VecVirtual) {
		d := x.minus(at, mean)
		return d, d
	})
}

func channelNormalize(f format) {
	x, mean, scale, shift := f.stream("x"), channelMeans(), base("scale"), base("shift")
	y := formula(func(read channelReader) func(spot) VecVirtual {
		return normalized(x, read(mean), read(scale), read(shift))
	})
	overChannels([]stream{f.stream("y"), x}, y.across, y.along)
}

// normalized returns what emits (x - mean)*scale + shift.
func normalized(x stream, mean, scale, shift VecVirtual) func(spot) VecVirtual {
	return func(at spot) VecVirtual {
		v := x.minus(at, mean)
		VFMADD213PS(shift, scale, v)
		return v
	}
}

func channelGradSums(f format) {
	dy, x := f.stream("dy"), f.stream("x")
	sumChannels(base("sum"), base("dot"), []stream{dy, x}, func(at spot, mean VecVirtual) (_, _ VecVirtual) {
		return dy.read(at), x.minus(at, mean)
	})
}

func channelInputGrad(f format) {
	dy, x, mean, scale, offset, slope := f.stream("dy"), f.stream("x"), channelMeans(), base("scale"), base("offset"), base("slope")
	dx := formula(func(read channelReader) func(spot) VecVirtual {
		return backwards(dy, x, read(mean), read(scale), read(offset), read(slope))
	})
	overChannels([]stream{f.stream("dx"), dy, x}, dx.across, dx.along)
}

// backwards returns what emits dy*scale - offset - (x - mean)*slope.
func backwards(dy, x stream, mean, scale, offset, slope VecVirtual) func(spot) VecVirtual {
	return func(at spot) VecVirtual {
		v := dy.read(at)
		VFMSUB213PS(offset, scale, v)
		VFNMADD231PS(slope, x.minus(at, mean), v)
		return v
	}
}

// A group is one turn of the loop over the argument of type Groups.
type group struct {
	pair         Register // where its two values are in Stats, and in slices like it
	mean, invStd VecVirtual
	channels     channelLoop
}

// overGroups emits body for each group, with the pointers in perChannel moved to its first channel.
func overGroups(streams []stream, perChannel []Register, body func(g group)) {
	width, stats := argument(Param("s").Field("Width")), Param("s").Field("Stats")
	bySpatial(width, streams, func(channels channelLoop) {
		pair := counter()
		repeat(pair, argument(stats.Len()), 2, func() {
			at := element(Load(stats.Base(), GP64()), pair)
			body(group{pair, broadcast(at), broadcast(at.Offset(floatSize)), channels})
			advance(clone(width), perChannel...)
		})
	})
}

// scaled multiplies v by the group's invStd, and returns it.
func (g group) scaled(v VecVirtual) VecVirtual {
	VMULPS(g.invStd, v, v)
	return v
}

func normalize(f format) {
	x, weight, bias := f.stream("x"), base("weight"), base("bias")
	overGroups([]stream{f.stream("y"), x}, []Register{weight, bias}, func(g group) {
		y := formula(func(read channelReader) func(spot) VecVirtual {
			return normalized(x, g.mean, g.scaled(read(weight)), read(bias))
		})
		g.channels(y.across, y.along)
	})
}

func gradSums(f format) {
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
}

func unlessEmpty(slice string, body func()) {
	skip := label("skip")
	CMPQ(argument(Param(slice).Len()), U8(0))
	JEQ(skip)
	body()
	place(skip)
}

func inputGrad(f format) {
	dy, x, weight := f.stream("dy"), f.stream("x"), base("weight")
	overGroups([]stream{f.stream("dx"), dy, x}, []Register{weight}, func(g group) {
		means := element(base("means"), g.pair)
		slope, offset := g.scaled(g.scaled(broadcast(means))), g.scaled(broadcast(means.Offset(floatSize)))
		dx := formula(func(read channelReader) func(spot) VecVirtual {
			return backwards(dy, x, g.mean, g.scaled(read(weight)), offset, slope)
		})
		g.channels(dx.across, dx.along)
	})
}
